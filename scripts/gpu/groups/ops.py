"""`--ops` agrees with PyTorch's own profiler and allocator, and finds nothing in healthy jobs."""

from collections import Counter
from functools import partial

from .. import TEST_PROGRAMS, all_of, require
from ..cases import case
from ..job import Job
from ..process import Json
from ..trace import Trace
from .why import HEALTHY_SCRIPTS, is_clean

FLAGS = ["--ops", "--stacks"]
LARGE_SHARE = 0.02


def gpu_ns(launches: list[Json]) -> int:
    return sum(launch["gpu_end_ns"] - launch["gpu_start_ns"] for launch in launches)


def is_attributed(trace: Trace) -> str:
    lined = {stack["stack"] for stack in trace.of_type("stack") if stack["python"] or stack.get("forward")}
    known = [launch for launch in trace.launches if launch.get("ops") and launch.get("stack") in lined]
    share = gpu_ns(known) / gpu_ns(trace.launches)
    facts = f"{share:.2%} of GPU time has an operator and a Python line"
    require(share >= 0.98, facts)
    return facts


def times_agree(trace: Trace, profiled: dict[str, int]) -> str:
    ours: Counter[str] = Counter()
    for launch in trace.launches:
        if launch.get("ops"):
            ours[launch["ops"][-1]] += gpu_ns([launch])
    large = {name: ns for name, ns in profiled.items() if ns >= LARGE_SHARE * sum(profiled.values())}
    errors = {name: ours[name] / ns - 1 for name, ns in large.items()}
    facts = ", ".join(f"{name} {error:+.1%}" for name, error in errors.items())
    require(errors and all(abs(error) <= 0.05 for error in errors.values()), f"against torch.profiler: {facts}")
    return f"against torch.profiler: {facts}"


def peak_agrees(trace: Trace, expected: int) -> str:
    held, peak = 0, 0
    for record in trace.records:
        if record.get("memory") == "tensor" or record.get("tensor"):
            held += record["bytes"] if record["type"] == "alloc" else -record["bytes"]
            peak = max(peak, held)
    require(peak == expected, f"the peak is {peak:,} bytes, and PyTorch says {expected:,}")
    return f"the peak is {peak:,} bytes, as PyTorch says"


def training(workload: str, job: Job) -> str:
    command = job.python("torch_ops.py", workload)
    process, trace = job.record(command, *FLAGS, "--timing")
    profiled = job.start([*command, "--profiler"]).wait().said("operators")[0]["operators"]
    return all_of(
        trace.require_whole,
        partial(is_attributed, trace),
        partial(times_agree, job.read(trace.path, "--range", "measured"), profiled),
        partial(peak_agrees, trace, process.said("peak")[0]["peak"]),
        partial(is_clean, job, trace),
    )


for each in ("resnet", "llama"):
    case(f"ops/{each}", alone=True)(partial(training, each))


@case("ops/beside-profiler")
def beside_profiler(job: Job) -> str:
    process, trace = job.record(job.python("torch_programs.py", "profiler"), *FLAGS)
    sines = sum(launch.get("ops") == ["aten::sin_"] for launch in trace.launches)
    profiled = process.said("profiled")[0]["profiled"]
    require(sines == profiled == 50, f"of 50 sines, the trace has {sines} and the profiler {profiled}")
    return "each saw all 50 sines"


def healthy(words: list[str], env: dict[str, str], job: Job) -> str:
    process, trace = job.record(job.python(*words), *FLAGS, env=env)
    untraced = job.start(job.python(*words), env).wait()
    require(process.said("result") == untraced.said("result"), "its results are not those of an untraced run")
    return is_clean(job, trace)


for label, (script, variables) in HEALTHY_SCRIPTS.items():
    case(f"ops/healthy-{label}")(partial(healthy, script, variables))


@case("ops/healthy-nccl-and-loaders")
def healthy_ranks(job: Job) -> str:
    return is_clean(job, job.record(job.torchrun(TEST_PROGRAMS / "python/torch_nccl.py"), *FLAGS)[1])
