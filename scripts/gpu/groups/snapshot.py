"""A launch that is taken out of a real job gives the same bytes alone, or says why not; a fault comes again."""

import re
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .. import TEST_PROGRAMS, require
from ..cases import case
from ..job import Job
from ..process import Command, Json, Process
from ..programs import Program
from .cases import COMPILED

KERNELS = Program("snapshot-kernels", ["snapshot/kernels.cu"], ["-arch=sm_90", "-cudart=shared", "-std=c++17"])
JOBS, PYTHON = TEST_PROGRAMS / "snapshot/jobs.py", Path(sys.executable)


def take(job: Job, command: Command, *flags: str, status: int | None = 0) -> tuple[Process, list[Path]]:
    """Snapshots are large, so they stay out of the run's archive."""
    folder = job.scratch / job.path("recording").name
    process = job.start([*job.recorder(folder, *flags), *command]).wait(status)
    files = sorted(folder.glob("*.cusnap"), key=lambda path: int(path.stem.rsplit("-")[-1]))
    require(files, process.complaint("left no snapshot"))
    return process, files


def rerun(job: Job, file: Path, *flags: str | Path) -> Json:
    process = job.cudatrace("rerun", "--json", *flags, file, status=None)
    require(process.said("verdict"), process.complaint("gave no answer"))
    return process.said("verdict")[0] | {"status": process.status}


def expect(job: Job, file: Path, status: int, words: str, *flags: str | Path) -> Json:
    answer = rerun(job, file, *flags)
    require(answer["status"] == status and re.search(words, answer["summary"]), f"not {status}, {words}: {answer}")
    return answer


def each(job: Job, command: Command, ops: bool = False) -> str:
    untraced = job.start(command)
    process, files = take(job, command, *["--ops"] * ops, "--snapshot", "each")
    require(process.said("result") == untraced.wait().said("result"), "its results are not as untraced")
    launches = job.read(files[0].parent).launches
    kernels = {(it.get("module"), it["symbol"]) for it in launches if not it.get("captured")}
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(partial(rerun, job), files))
    others = [f"{it['call'][:60]}: {it['summary']}" for it in answers if it["verdict"] != "same"]
    idle = sum(it["verdict"] == "same" and not any(buffer["changed"] for buffer in it["buffers"]) for it in answers)
    same = len(answers) - len(others)
    facts = "\n".join([f"{same} of {len(kernels)} kernels give the same bytes, of which {idle} change none", *others])
    require(len(files) >= len(kernels) and same >= 0.95 * len(files), f"{len(files)} snapshots; {facts}")
    return facts


for name in ("resnet", "llama", "compiled", "replayed"):
    case(f"snapshot/each-{name}", timeout=300)(partial(each, command=[PYTHON, JOBS, name], ops=True))


@case("snapshot/each-cupy", timeout=300)
def each_cupy(job: Job) -> str:
    return each(job, job.python("cupy_kernels.py"))


@case("snapshot/each-plain")
def each_plain(job: Job) -> str:
    return each(job, job.program(KERNELS, "plain"))


@case("snapshot/jax", timeout=300)
def jax(job: Job) -> str:
    return each(job, job.python("jax_steps.py", "plain"))


@case("snapshot/collective", timeout=300)
def collective(job: Job) -> str:
    files = take(job, job.torchrun(TEST_PROGRAMS / "python/torch_nccl.py"), "--ops", "--snapshot", "nccl")[1]
    require(len(files) == 2, f"{len(files)} snapshots of two ranks")
    return str({expect(job, file, 3, "needs the other ranks")["summary"] for file in files})


@case("snapshot/graph")
def graph(job: Job) -> str:
    """The fifth launch is in the middle of the second replay, so only a copy from inside that has its input."""
    process, (file,) = take(job, job.program(KERNELS, "graph"), "--snapshot", "scale@5")
    require(process.said("result") == job.start(job.program(KERNELS, "graph")).wait().said("result"), "results changed")
    expect(job, file, 0, "same bytes")
    job.cudatrace("extract", file, "-o", job.scratch / "out")
    files = [job.scratch / f"out/buffer-0.{side}.npy" for side in ("before", "after")]
    load = "import numpy, sys; print(*(numpy.load(path)[0] for path in sys.argv[1:]))"
    firsts = [float(word) for word in job.start([PYTHON, "-c", load, *files]).wait().stdout.split()]
    require(firsts == [60, 180], f"it holds {firsts}")
    changed = expect(job, file, 1, "differs", "--arg", "1=4")["buffers"][0]["largest"]
    require(changed == {"index": 0, "original": 180, "rerun": 240}, str(changed))
    return "the same bytes, and the values of the second replay's middle"


@case("snapshot/obstacles")
def obstacles(job: Job) -> str:
    sample, indirect = take(job, job.program(KERNELS, "foreign"), "--snapshot", "sample,indirect")[1]
    expect(job, sample, 3, "textures")
    expect(job, indirect, 3, "function pointers")
    expect(job, take(job, job.program(KERNELS, "clock"), "--snapshot", "stamp")[1][0], 1, "not deterministic")
    return "textures, function pointers and a clock are each named"


@case("snapshot/hang")
def hang(job: Job) -> str:
    (file,) = take(job, job.program(KERNELS, "hang"), "--snapshot", "spin")[1]
    return str(expect(job, file, 1, "did not end in 1.00 s.*not seen to end", "--time-limit", "1")["summary"])


def faults_alone(job: Job, command: Command, said: str, cure: str, line: str) -> Path:
    """Follows the command that `why` ends with."""
    trace = job.record(command, "--marks", status=None)[1]
    text = job.cudatrace("why", trace.path, status=1).stdout
    words = shlex.split(text.splitlines()[-1].split(": ", 1)[1])
    require(re.search(said, text) and "--snapshot" in words, text)
    (file,) = take(job, command, "--snapshot", words[words.index("--snapshot") + 1], status=None)[1]
    expect(job, file, 1, "faults with cudaError.*original (did|faulted)")
    expect(job, file, 0, "now runs to its end", "--arg", cure)
    # The sanitizer is slow to count the errors of a whole grid.
    alone: Command = [job.machine.cudatrace, "rerun", "--time-limit", "10", file]
    checked = job.start([job.machine.tool("compute-sanitizer"), *alone]).wait(None)
    require(re.search(f"Invalid __global__ write(.|\n)*{line}", checked.stdout), checked.complaint(f"lacks {line}"))
    return file


@case("snapshot/triton-stride")
def triton_stride(job: Job) -> str:
    source = TEST_PROGRAMS / "cases/triton_stride.py"
    line = next(at for at, text in enumerate(source.read_text().splitlines(), 1) if "tl.store" in text) + 1
    file = faults_alone(job, [PYTHON, source], r"float:4=0\.5", "4=1024", f"triton_stride.py:{line}")
    return job.cudatrace("inspect", file).stdout.splitlines()[0]


@case("snapshot/struct-argument")
def struct_argument(job: Job) -> str:
    source = TEST_PROGRAMS / "cases/struct_argument.cu"
    line = next(at for at, text in enumerate(source.read_text().splitlines(), 1) if "p.out[" in text)
    command = job.program(COMPILED[source.name])
    said = "the field stride of argument 0 differs: it is 16,777,216"
    file = faults_alone(job, command, said, "stride=256", f"{source.name}:{line}")
    expect(job, file, 1, "faults", "--image", command[0])
    return said


def under_tool(words: list[str], shown: str, job: Job) -> str:
    (file,) = take(job, job.program(KERNELS, "plain"), "--snapshot", "weigh@2")[1]
    process = job.start([job.machine.tool(words[0]), *words[1:], job.machine.cudatrace, "rerun", file]).wait(None)
    lacks = [it for it in (shown, "the same bytes") if not re.search(it, process.stdout)]
    require(not lacks, process.complaint(f"did not say {lacks}"))
    return f"the same bytes under {words[0]}"


DEBUGGER = ["cuda-gdb", "-batch", "-ex", "set cuda break_on_launch application", "-ex", "run", "-ex", "continue"]
case("snapshot/sanitizer")(partial(under_tool, ["compute-sanitizer"], "ERROR SUMMARY: 0 errors"))
case("snapshot/ncu")(partial(under_tool, ["ncu", "--section", "LaunchStats"], "weigh|ERR_NVGPUCTRPERM"))
case("snapshot/debugger")(partial(under_tool, [*DEBUGGER, "--args"], r"weigh.*<<<\(256,1,1\)"))


@case("snapshot/speed", alone=True)
def speed(job: Job) -> str:
    program = "import torch; x = torch.randn(7_500_000, device='cuda'); print(x.sin().sum().item())"
    (file,) = take(job, [PYTHON, "-c", program], "--ops", "--snapshot", "sin_kernel")[1]
    times = []
    for _ in range(5):
        start = time.monotonic()
        expect(job, file, 0, "same bytes")
        times.append(time.monotonic() - start)
    held = job.cudatrace("inspect", "--json", file).said("memory_bytes")[0]["memory_bytes"]
    facts = f"{held / 2**20:.0f} MiB rerun in {min(times):.2f} to {max(times):.2f} s"
    require(sorted(times)[2] < 2, facts)
    return facts
