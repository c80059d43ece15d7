"""Tracing disturbs neither CUDA nor the other tools in the process."""

from functools import partial

from .. import require
from ..cases import case
from ..cupti import same_results
from ..job import Job
from ..nsys import nsys, nsys_capture
from ..process import Command, Process
from ..programs import Program
from ..trace import Trace
from .launches import DEFAULT_BUILD, as_witnessed

CAPTURE = Program("capture-beside-thread", ["cuda/capture_beside_thread.cu"], ["-arch=sm_90"])
SPIN = Program("spin-until-released", ["cuda/spin_until_released.cu"], ["-arch=sm_90"])
SPIN_IN_GRAPHS = Program("spin-in-graphs", ["cuda/spin_until_released.cu"], ["-arch=sm_90", "-DAS_GRAPHS"])

MODES = {
    "default": [],
    "timing": ["--timing"],
    "events": ["--timing=events"],
    "sampled": ["--timing=sampled"],
    "marks": ["--marks"],
    "shared-marks": ["--marks=2"],
    "stacks": ["--stacks"],
}


def undisturbed(program: Program, flags: list[str], job: Job) -> str:
    untraced = job.start(job.program(program)).wait()
    if program is not CAPTURE:
        require(untraced.said("result")[0]["result"]["sum"] == 1, "the kernel is not released even untraced")
    traced, trace = job.record(job.program(program), *flags)
    same_results(traced, untraced)
    made = traced.said("kernels")[0]["kernels"]
    require(len(trace.launches) == made, f"{len(trace.launches)} launches of {made}")
    return f"results as untraced; {made} launches"


for mode, mode_flags in MODES.items():
    case(f"hazards/capture-{mode}", timeout=60)(partial(undisturbed, CAPTURE, mode_flags))
    case(f"hazards/spin-{mode}", timeout=60)(partial(undisturbed, SPIN, mode_flags))
    case(f"hazards/graph-spin-{mode}", timeout=60)(partial(undisturbed, SPIN_IN_GRAPHS, mode_flags))


@case("hazards/torch-profiler")
def torch_profiler(job: Job) -> str:
    process, trace = job.record(job.python("torch_programs.py", "profiler"))
    counts = (process.said("profiled")[0]["profiled"], sum("sin_kernel" in it["name"] for it in trace.launches))
    require(counts == (50, 50), f"of 50 kernels, torch.profiler and cudatrace saw {counts}")
    trace.require_whole()
    return "both saw all 50 kernels"


def beside(tool: Command, job: Job, status: int | None = 0) -> tuple[Process, Trace]:
    untraced = job.start(job.program(DEFAULT_BUILD)).wait()
    process, trace = job.record([*tool, *job.program(DEFAULT_BUILD)], status=status)
    same_results(process, untraced)
    return process, trace


@case("hazards/nsys", timeout=90)
def beside_nsys(job: Job) -> str:
    as_witnessed(*beside(nsys(job), job, status=None))
    return f"every launch seen; nsys wrote {nsys_capture(job).name}"


@case("hazards/compute-sanitizer", timeout=90)
def beside_sanitizer(job: Job) -> str:
    process, trace = beside([job.machine.tool("compute-sanitizer")], job)
    require("ERROR SUMMARY: 0 errors" in process.stdout, f"the sanitizer says {process.stdout[-500:]}")
    as_witnessed(process, trace)
    return "every launch seen; the sanitizer found no error"


# Alone, since ncu needs the GPU's counters to itself.
@case("hazards/ncu", alone=True, timeout=40)
def beside_ncu(job: Job) -> str:
    metric = "gpu__time_duration.sum"
    process, trace = beside([job.machine.tool("ncu"), "--clock-control=none", f"--metrics={metric}"], job)
    measured = process.stdout.count(metric)
    require(measured == len(process.said("launched")), process.complaint(f"measured {measured} launches"))
    as_witnessed(process, trace)
    return "ncu works, and every launch is seen"
