"""Each replay of a graph shows the kernels that it ran, with the arguments that they got."""

from functools import partial

from .. import all_of, require
from ..cases import case
from ..cupti import CuptiCounter, same_launches, verify
from ..job import Job
from ..process import Process
from ..programs import Program
from ..trace import Trace

GRAPHS = Program("graphs", ["cuda/graphs.cu"], ["-arch=sm_90"])
GRAPHS_SHARED = Program("graphs-shared", ["cuda/graphs.cu"], ["-arch=sm_90", "-cudart=shared"])
DEVICE_LAUNCH = Program("device-launch", ["cuda/device_launch.cu"], ["-arch=sm_90", "-rdc=true"])

SCENARIOS = ["captured", "hand-built", "cloned", "updated-nodes", "disabled-nodes", "children", "updated-graph"]
CAPTURES = {"captured": 8, "updated-graph": 8}
SCRIPTS = {
    "torch-cuda-graph": ["torch_programs.py", "graph"],
    "torch-reduce-overhead": ["torch_programs.py", "reduce-overhead"],
    "jax-command-buffers": ["jax_steps.py", "command-buffers"],
}


def replays(trace: Trace) -> list[list[list[int]]]:
    """The [tag, grid, block] of each replay's kernels, in the form that graphs.cu prints."""
    found: list[list[list[int]]] = []
    for launch in trace.launches:
        if launch["name"].startswith("begin_replay"):
            found.append([])
        else:
            require(found and "graph" in launch, f"launch {launch['id']} of {launch['name']} has no graph")
            found[-1].append([launch["args"][-1]["value"], launch["grid"][0], launch["block"][0]])
    return [sorted(kernels) for kernels in found]


def as_written_down(process: Process, trace: Trace) -> str:
    said, ours = process.said("replay"), replays(trace)
    counts = (len(said), len(ours), len(trace.of_type("graph_launch")))
    require(len(set(counts)) == 1, f"replays made, replays traced and graph_launch records: {counts}")
    pairs = zip(said, ours, strict=True)
    wrong = [f"{it['replay']}: ran {it['ran']}, we say {our}" for it, our in pairs if it["ran"] != our]
    require(not wrong, "\n".join(wrong))
    return f"{len(said)} replays with the arguments that the kernels got"


def scenario(program: Program, name: str, job: Job) -> str:
    counter = CuptiCounter(job)
    process, trace = job.record(job.program(program, name), env=counter.env)
    captures = len(trace.of_type("capture"))
    return all_of(
        lambda: as_written_down(process, trace),
        lambda: require(captures == CAPTURES.get(name, 0), f"{captures} capture records"),
        lambda: same_launches(trace, counter.read()),
        trace.require_whole,
    )


def admits_unknown(trace: Trace) -> str:
    reasons = [loss["reason"] for loss in trace.of_type("loss") if loss["count"] is None]
    require(reasons, f"no loss record with a null count; losses: {trace.of_type('loss')}")
    return f"loss: {reasons[0]}"


@case("graphs/conditional", timeout=60)
def conditional(job: Job) -> str:
    process, trace = job.record(job.program(GRAPHS, "conditional"))
    for said, ours in zip(process.said("replay"), replays(trace), strict=True):
        certain = [kernel for kernel in said["ran"] if kernel[0] != 2]
        require(ours in (certain, said["ran"]), f"{said['replay']}: ran {said['ran']}, we say {ours}")
    return admits_unknown(trace)


def device_launch(what: str, job: Job) -> str:
    process, trace = job.record(job.program(DEVICE_LAUNCH, what))
    require(process.said("result") == [{"result": {"status": 0, "sum": 11}}], process.complaint("lost its child"))
    return admits_unknown(trace)


def script(words: list[str], job: Job) -> str:
    _, trace, facts = verify(job, job.python(*words))
    in_graphs = sum("graph" in launch for launch in trace.launches)
    require(in_graphs, f"the program ran no graph; {facts}")
    return f"{facts}; {in_graphs} in {len(trace.of_type('graph_launch'))} replays"


for label in SCENARIOS:
    case(f"graphs/{label}", timeout=60)(partial(scenario, GRAPHS, label))
for label in ("captured", "updated-nodes"):
    case(f"graphs/{label}-shared", timeout=60)(partial(scenario, GRAPHS_SHARED, label))
for label in ("kernel", "graph"):
    case(f"graphs/{label}-from-device", timeout=60)(partial(device_launch, label))
for label, command in SCRIPTS.items():
    case(f"graphs/{label}")(partial(script, command))
