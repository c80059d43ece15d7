"""`why` names the launch that the program meant to go wrong, and is never sure of another."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import TEST_PROGRAMS, all_of, require
from ..cases import case
from ..fixture import write_fixture
from ..job import Job
from ..process import Command, Json, Process
from ..programs import Program
from ..trace import Trace
from ..verdict import finds_nothing

FIXTURE = "fixture.jsonl"
SOURCE = "faults/faults.cu"
FAULTS = Program("faults", [SOURCE], ["-arch=sm_90", "-lineinfo"])
FAULTS_12 = Program("faults-12", [SOURCE], ["-arch=sm_90", "-cudart=shared"], kit="12")
OTHER_GPUS = ["-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_80,code=sm_80"]
NO_CODE = [Program(f"no-code-{kit}", [SOURCE], OTHER_GPUS, kit=kit) for kit in ("12", "13")]
HEALTHY = Program("healthy", ["faults/healthy.cu"], ["-arch=sm_90"])

MODES = {
    "plain": [],
    "dump": ["--fault-dump"],
    "marks": ["--marks"],
    "all": ["--fault-dump", "--marks", "--stacks"],
}
# For each program, the modes to run it in, and those of them in which `why` has to be sure.
DEVICE_FAULTS = {
    "bad-pointer": ("plain dump marks all", "dump marks all"),
    "whole-gpu": ("dump", "dump"),
    "four-streams": ("plain dump marks all", "dump all"),
    "in-graph": ("plain dump marks all", "all"),
    "use-after-free": ("plain dump all", "dump all"),
    "graph-after-free": ("plain dump", "dump"),
    "null-pointer": ("dump", "dump"),
    "misaligned": ("dump", "dump"),
    "overrun": ("plain dump marks all", "dump marks all"),
    "assert": ("dump marks all", "dump marks all"),
    # In these the faulting warp exits before the dump, which then holds only the kernel and the line.
    "in-struct": ("plain dump marks", "marks"),
    "repeated": ("dump marks all", "marks"),
    "repeated-in-graph": ("dump marks all", ""),
}
# The arguments alone point at these, so the right launch comes first in any mode.
BAD_ARGUMENT = {"bad-pointer", "four-streams", "in-graph", "use-after-free", "graph-after-free", "in-struct"}
REJECTIONS = {
    "large-block": "2,048 threads",
    "tall-grid": "70,000",
    "empty-grid": "empty",
    "much-shared": "64 KiB",
    "past-bounds": "launch bounds",
}
HEALTHY_SCRIPTS = {
    "pytorch": (["torch_train.py", "--steps", "2"], {}),
    "pytorch-expandable": (["torch_train.py", "--steps", "2"], {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
    "pytorch-async": (["torch_programs.py", "graph"], {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
    "pytorch-libraries": (["torch_programs.py", "libraries"], {}),
    "pytorch-compile": (["torch_programs.py", "compile"], {}),
    "pytorch-reduce-overhead": (["torch_programs.py", "reduce-overhead"], {}),
    "jax": (["jax_steps.py", "command-buffers"], {}),
    "cupy": (["cupy_kernels.py"], {}),
}


def culprit(process: Process, trace: Trace) -> int:
    """The id of the launch whose last argument is the tag that the program printed."""
    said = process.said("culprit")
    require(said, process.complaint("named no culprit"))
    tagged = [it for it in trace.of_type("launch") if it["args"] and it["args"][-1].get("value") == said[0]["culprit"]]
    require(len(tagged) >= said[0]["nth"], f"{len(tagged)} launches have the culprit's tag")
    return int(tagged[said[0]["nth"] - 1]["id"])


def ask(job: Job, verb: str, recording: Path, status: int | None) -> tuple[list[Json], str]:
    """The findings, and the same for people."""
    text = job.cudatrace(verb, recording, status=status).stdout
    return job.cudatrace(verb, "--json", recording, status=status).said("findings")[0]["findings"], text


def names(findings: list[Json], launch: int, *, sure: bool, first: bool = False) -> str:
    require(findings, "there is no finding")
    found = findings[0]
    verdict = f"{found['kind']}, {'certain' if found['certain'] else 'candidates'}: {found['launches'][:5]}"
    require(not found["certain"] or found["launches"] == [launch], f"SURE AND WRONG, it is #{launch}: {verdict}")
    require(found["certain"] or not sure, f"not sure of #{launch}: {verdict}")
    require(launch in found["launches"][: 1 if first else None], f"it is #{launch}: {verdict}")
    return verdict


def says(text: str, *words: str) -> None:
    for word in words:
        require(word in text, f"the answer lacks {word!r}:\n{text[:1500]}")


def marked_line(source: Path, mark: str) -> str:
    number = next(at for at, line in enumerate(source.read_text().splitlines(), 1) if line.endswith(mark))
    return f"{source.name}:{number}"


def device_fault(program: Program, name: str, mode: str, sure: bool, job: Job) -> str:
    # The driver aborts the process once it has written a dump.
    process, trace = job.record(job.program(program, name), *MODES[mode], status=None)
    write_fixture(job.folder / FIXTURE, trace, culprit=culprit(process, trace), sure=sure)
    findings, text = ask(job, "why", trace.path, 1)
    verdict = names(findings, culprit(process, trace), sure=sure, first=name in BAD_ARGUMENT)
    if "--fault-dump" in MODES[mode]:
        require(process.status != 0, "the program ended as if nothing had happened")
    else:
        says(text, process.said("error")[0]["error"])
    if name == "use-after-free":
        says(text, "512 bytes into a 4 MiB allocation that was freed after launch #31")
    if name == "overrun":
        require("look valid" not in text, f"the answer claims more than it examined:\n{text[:1500]}")
    if name == "bad-pointer" and program is FAULTS and "--fault-dump" in MODES[mode]:
        says(text, marked_line(TEST_PROGRAMS / "faults/faults.cuh", "faults in scale"), ", block ", ", thread ")
    if name == "repeated" and "--fault-dump" in MODES[mode]:
        says(text, marked_line(TEST_PROGRAMS / SOURCE, "faults in count_up"))
    return verdict


for fault, (modes, sure_modes) in DEVICE_FAULTS.items():
    for each in modes.split():
        case(f"why/{fault}-{each}", timeout=60)(partial(device_fault, FAULTS, fault, each, each in sure_modes.split()))
case("why/bad-pointer-dump-12", timeout=60)(partial(device_fault, FAULTS_12, "bad-pointer", "dump", True))


@case("why/own-dump-settings", timeout=60)
def own_dump_settings(job: Job) -> str:
    flags = "skip_global_memory,skip_local_memory,skip_constbank_memory,skip_abort"
    env = {"CUDA_COREDUMP_FILE": str(job.folder / "mine.%h.%p.%t"), "CUDA_COREDUMP_GENERATION_FLAGS": flags}
    process, trace = job.record(job.program(FAULTS, "overrun"), "--fault-dump", env=env, status=None)
    require(list(job.folder.glob("mine.*")), "the dump is not where the user asked for it")
    # Without the abort, the driver swallows this fault.
    if process.status == 0:
        says(process.stderr, "the GPU FAULTED")
    return names(ask(job, "why", trace.path, 1)[0], culprit(process, trace), sure=True)


def pytorch_index(mode: str, job: Job) -> str:
    process, trace = job.record(job.python("../faults/torch_index.py"), *{*MODES[mode], "--stacks"}, status=None)
    findings, text = ask(job, "why", trace.path, 1)
    # The second pass begins with a sleep, and its second gather is the bad one.
    sleep = next(launch["id"] for launch in trace.launches if "spin_kernel" in launch["name"])
    second_pass = [launch for launch in trace.launches if launch["id"] > sleep]
    sine = next(launch["id"] for launch in second_pass if "sin_kernel" in launch["name"])
    write_fixture(job.folder / FIXTURE, trace, culprit=sine + 1, sure=mode != "plain")
    verdict = names(findings, sine + 1, sure=mode != "plain")
    if mode != "plain":
        says(text, f"torch_index.py:{process.said('line')[-1]['line']} in forward")
    return verdict


for each in ("plain", "dump", "marks"):
    case(f"why/pytorch-index-{each}")(partial(pytorch_index, each))


def wait_until(job: Job, done: Callable[[], object], what: str) -> None:
    while not done():
        require(time.monotonic() < job.deadline, f"gave up waiting until {what}")
        time.sleep(0.1)


def hang(flags: list[str], job: Job) -> str:
    recording = job.path("recording")
    process = job.start([*job.recorder(recording, *flags), *job.program(FAULTS, "hang")])
    wait_until(job, lambda: process.said("culprit") or process.status is not None, "the program has launched")
    time.sleep(2)
    trace = job.read(recording)
    marks = [Path(it["marks_file"]) for it in trace.of_type("process") if "marks_file" in it]
    for file in marks:
        shutil.copy(file, job.path("marks"))
    stuck = culprit(process, trace)

    def live() -> str:
        return f"live: {names(ask(job, 'why', recording, 1)[0], stuck, sure=bool(flags))}"

    def killed() -> str:
        process.kill()
        process.wait(None)
        pid = trace.of_type("process")[0]["pid"]
        wait_until(job, lambda: not os.path.exists(f"/proc/{pid}/fd/0"), "the program is gone")
        time.sleep(1)
        verdict = names(ask(job, "why", recording, 1)[0], stuck, sure=bool(flags))
        write_fixture(job.folder / FIXTURE, job.read(recording), culprit=stuck, sure=bool(flags))
        require(not any(file.exists() for file in marks), f"{marks} is left in shared memory")
        return f"killed: {verdict}"

    return all_of(live, killed)


# Alone, since a kernel that spins slows every other process on the GPU.
case("why/hang-marks", alone=True, timeout=30)(partial(hang, ["--marks"]))
case("why/hang-plain", alone=True, timeout=30)(partial(hang, []))


def rejected(program: Program, name: str, words: list[str], job: Job) -> str:
    process, trace = job.record(job.program(program, name))
    findings, text = ask(job, "why", trace.path, 1)
    says(text, *words)
    require(findings[0]["certain"], f"not sure: {text}")
    return f"{process.said('error')[0]['error']}: {findings[0]['reason']}"


for rejection, reason in REJECTIONS.items():
    case(f"why/{rejection}", timeout=60)(partial(rejected, FAULTS, rejection, [reason]))
case("why/large-block-12", timeout=60)(partial(rejected, FAULTS_12, "large-block", ["2,048 threads", "1,024"]))
for build in NO_CODE:
    case(f"why/{build.name}", timeout=60)(partial(rejected, build, "nothing", ["sm_75, sm_80", "9.0"]))


@case("why/check-silent-after-free", timeout=60)
def silent_after_free(job: Job) -> str:
    process, trace = job.record(job.program(FAULTS, "silent-after-free"))
    return names(ask(job, "check", trace.path, 1)[0], culprit(process, trace), sure=True)


def healthy(job: Job, command: Command, flags: list[str], env: dict[str, str]) -> str:
    _, trace = job.record(command, *flags, env=env)
    write_fixture(job.folder / FIXTURE, trace, culprit=None)
    return is_clean(job, trace)


def is_clean(job: Job, trace: Trace) -> str:
    def clean(verb: str) -> str:
        return finds_nothing(verb, *ask(job, verb, trace.path, 0))

    return f"{len(trace.launches)} launches; {all_of(partial(clean, 'why'), partial(clean, 'check'))}"


def healthy_program(mode: str, job: Job) -> str:
    return healthy(job, job.program(HEALTHY, "allocations"), MODES[mode], {})


def healthy_script(words: list[str], env: dict[str, str], job: Job) -> str:
    return healthy(job, job.python(*words), [], env)


@case("why/healthy-nccl-and-loaders")
def healthy_ranks(job: Job) -> str:
    _, trace = job.record(job.torchrun(TEST_PROGRAMS / "python/torch_nccl.py"))
    ranks = sorted((it["rank"], it.get("world_size")) for it in trace.of_type("process"))
    edges = Counter(it["edge"] for it in trace.of_type("range") if it["name"].startswith("nccl"))
    return all_of(
        lambda: is_clean(job, trace),
        lambda: require(ranks == [(0, 2), (1, 2)], f"the ranks and world sizes are {ranks}"),
        lambda: require(edges["start"] == edges["end"] > 0, f"NCCL's ranges: {edges}"),
        lambda: job.cudatrace("diff", "--ranks", trace.path).stdout.splitlines()[0],
    )


for each in ("plain", "all"):
    case(f"why/healthy-{each}", timeout=60)(partial(healthy_program, each))
for label, (script, variables) in HEALTHY_SCRIPTS.items():
    case(f"why/healthy-{label}")(partial(healthy_script, script, variables))
