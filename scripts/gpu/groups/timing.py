"""GPU times agree with a separate CUPTI run, and the context around launches is recorded."""

import math
import statistics
from collections import Counter, defaultdict

from .. import require
from ..cases import case
from ..cupti import Counted, CuptiCounter, same_launches
from ..job import Job
from ..process import Json
from ..programs import Program
from ..trace import Trace, brief
from ..turns import Worker

DURATIONS = Program("durations", ["cuda/durations.cu"], ["-arch=sm_90"])

TURNS = 7
TOLERANCE = 0.05
SHORTEST_COMPARED_NS = 10_000
# An event pair on an idle stream reads up to 11 us long.
EVENT_EXCESS_NS = 20_000
# How far the GPU's clock, once converted, may stand from the host's.
CLOCK_SLACK_NS = 100_000

Durations = dict[str, list[int]]


def require_times(launches: list[Json], source: str) -> None:
    require(launches, "no launch")
    untimed = [it for it in launches if it.get("gpu_start_ns") is None or it.get("gpu_end_ns") is None]
    examples = [(it["id"], brief(it["symbol"]), it.get("graph")) for it in untimed[:2]]
    require(not untimed, f"{len(untimed)} of {len(launches)} launches have no GPU time, first {examples}")
    sources = Counter(launch["gpu_time_from"] for launch in launches)
    require(sources.keys() == {source}, f"times should come from {source}, and came from {dict(sources)}")
    for launch in launches:
        called, start, end = launch["time_ns"], launch["gpu_start_ns"], launch["gpu_end_ns"]
        require(called - CLOCK_SLACK_NS <= start <= end, f"launch {launch['id']} at {called} ran from {start} to {end}")


def paired_durations(trace: Trace, counted: Counted, source: str) -> tuple[Durations, Durations]:
    """Ours and CUPTI's, by symbol, from two runs that launched the same kernels."""
    same_launches(trace, counted)
    require_times(trace.launches, source)
    ours, theirs = defaultdict(list), defaultdict(list)
    for launch in trace.launches:
        ours[launch["symbol"]].append(launch["gpu_end_ns"] - launch["gpu_start_ns"])
    # CUPTI hands over each thread's records apart.
    for kernel in sorted(counted.kernels, key=lambda kernel: kernel.start_ns):
        theirs[kernel.symbol].append(kernel.duration_ns)
    return ours, theirs


@case("timing/totals", alone=True, timeout=90)
def totals(job: Job) -> str:
    """A training step and a graph replay, in two processes that take turns."""
    workloads = ["training", "long-replay"]
    command = job.python("torch_turns.py", *workloads)
    recording, counter = job.path("recording"), CuptiCounter(job)
    workers = [Worker(job, [*job.recorder(recording, "--timing"), *command]), Worker(job, command, counter.env)]
    for _ in range(TURNS):
        for workload in workloads:
            for worker in workers:
                worker.turn(workload, 4)
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.process.wait()

    trace = job.read(recording)
    ours, theirs = paired_durations(trace, counter.read(), "cupti")
    # The set-up's kernels, which ran only a few times, and the first turn had to share the GPU.
    for durations in (ours, theirs):
        for times in durations.values():
            del times[: math.ceil(len(times) / TURNS)]
    compared = [s for s, times in theirs.items() if len(times) >= 25 and statistics.mean(times) >= SHORTEST_COMPARED_NS]
    errors = {symbol: sum(ours[symbol]) / sum(theirs[symbol]) - 1 for symbol in compared}
    in_graphs = {launch["symbol"] for launch in trace.launches if "graph" in launch} & errors.keys()
    require(in_graphs, "no kernel of the graph is long enough to compare")
    worst = sorted(errors, key=lambda symbol: -abs(errors[symbol]))
    beyond = [f"{errors[symbol]:+.1%} {brief(symbol)}" for symbol in worst if abs(errors[symbol]) > TOLERANCE]
    require(not beyond, "\n".join([f"{len(beyond)} of {len(errors)} totals are off by over 5%", *beyond[:4]]))
    trace.require_whole()
    return (
        f"all {len(trace.launches)} launches timed; totals of {len(errors)} kernels ({len(in_graphs)} in the graph) "
        f"within {abs(errors[worst[0]]):.1%} of CUPTI's"
    )


def excess_ns(job: Job, source: str) -> tuple[list[int], list[int]]:
    """CUPTI's median length for each kernel of durations.cu, and by how much ours is longer."""
    counter = CuptiCounter(job)
    job.start(job.program(DURATIONS, "once"), counter.env).wait()
    _, trace = job.record(job.program(DURATIONS, "once"), f"--timing={source}")
    ours, theirs = paired_durations(trace, counter.read(), source)
    # The GPU is idle at each launch, so a long wait is a clock that was converted wrongly.
    wait = statistics.median(launch["gpu_start_ns"] - launch["time_ns"] for launch in trace.launches)
    require(wait < CLOCK_SLACK_NS, f"kernels start {wait} ns after their launch on an idle GPU")
    lengths = [statistics.median_low(times) for times in theirs.values()]
    return lengths, [
        statistics.median_low(ours[symbol]) - length for symbol, length in zip(theirs, lengths, strict=True)
    ]


@case("timing/cupti", alone=True, timeout=30)
def cupti(job: Job) -> str:
    lengths, excess = excess_ns(job, "cupti")
    facts = f"kernels of {lengths} ns read {excess} ns longer"
    require(all(abs(extra) <= TOLERANCE * length for length, extra in zip(lengths, excess, strict=True)), facts)
    return facts


@case("timing/events", alone=True, timeout=30)
def events(job: Job) -> str:
    lengths, excess = excess_ns(job, "events")
    facts = f"kernels of {lengths} ns read {excess} ns longer"
    require(all(-1000 <= extra <= EVENT_EXCESS_NS for extra in excess), facts)
    return facts


@case("timing/cupti-taken", timeout=60)
def cupti_taken(job: Job) -> str:
    """With another tool holding CUPTI from the start, both it and we get everything."""
    counter = CuptiCounter(job)
    _, trace = job.record(job.program(DURATIONS, "once"), "--timing", env=counter.env)
    require_times(trace.launches, "events")
    return f"all timed; {same_launches(trace, counter.read())}"


@case("timing/killed", timeout=60)
def killed(job: Job) -> str:
    _, trace = job.record(job.program(DURATIONS, "killed"), "--timing", status=None)
    last_ns = trace.launches[-1]["time_ns"]
    require_times([launch for launch in trace.launches if launch["time_ns"] < last_ns - 1e9], "cupti")
    timed = [launch for launch in trace.launches if launch.get("gpu_end_ns") is not None]
    return (
        f"{len(timed)} of {len(trace.launches)} timed, to {(last_ns - timed[-1]['time_ns']) / 1e9:.2f} s before the end"
    )


@case("timing/profiler-later")
def profiler_later(job: Job) -> str:
    process, trace = job.record(job.python("torch_programs.py", "profiler"), "--timing")
    untimed = sum(launch.get("gpu_end_ns") is None for launch in trace.launches)
    reasons = [loss["reason"] for loss in trace.of_type("loss") if loss["kind"] == "gpu_times"]
    facts = f"torch.profiler saw {process.said('profiled')[0]['profiled']} of 50; {untimed} untimed; losses: {reasons}"
    require(reasons, facts)
    return facts


@case("timing/copies", alone=True, timeout=60)
def copies(job: Job) -> str:
    """Every copy and memset has a time, and they add up to torch.profiler's in another run."""
    command = job.python("torch_programs.py", "copies")
    _, trace = job.record(command, "--timing")
    theirs = job.start([*command, "--profiler"]).wait().said("copies")[0]["copies"]
    untimed = [copy for copy in trace.of_type("copy") if "gpu_end_ns" not in copy]
    require(not untimed, f"{len(untimed)} copies have no time, first {untimed[:1]}")
    early = [copy for copy in trace.of_type("copy") if copy["gpu_start_ns"] < copy["time_ns"] - CLOCK_SLACK_NS]
    require(not early, f"{len(early)} copies ran before their call, first {early[:1]}")
    measured = job.read(trace.path, "--range", "measured").of_type("copy")
    require(len(measured) == len(theirs), f"{len(measured)} copies, where torch.profiler has {len(theirs)}")
    ours = [copy["gpu_end_ns"] - copy["gpu_start_ns"] for copy in measured]
    errors = [mine / other - 1 for mine, other in zip(ours, theirs, strict=True) if other > SHORTEST_COMPARED_NS]
    error = statistics.median(map(abs, errors))
    facts = f"{len(ours)} copies and memsets timed; the {len(errors)} long ones read a median of {error:.1%} off"
    require(error <= TOLERANCE, facts)
    return facts


@case("timing/context")
def context(job: Job) -> str:
    """Ranges label and select launches; copies, waits, allocations and loads appear."""
    _, trace = job.record(job.python("torch_programs.py", "ranges"), "--timing")
    kinds = Counter(record["type"] for record in trace.records)
    require(all(kinds[kind] for kind in ("range", "copy", "sync", "alloc", "load")), f"records: {dict(kinds)}")
    copied = [copy["direction"] for copy in trace.of_type("copy") if copy["bytes"] == 1 << 20]
    require(copied == ["host_to_device", "device_to_host"], f"1 MiB was copied each way, and the trace has {copied}")
    inside = {"outer": ("sin_kernel", 3), "inner": ("sin_kernel", 1), "profiler": ("cos_kernel", 5)}
    for name, (kernel, count) in inside.items():
        selected = [kernel in launch["name"] for launch in job.read(trace.path, "--range", name).launches]
        require(selected == [True] * count, f"--range {name} gives {len(selected)} launches, not {count} of {kernel}")
    return f"--range selects; records: {dict(kinds)}"
