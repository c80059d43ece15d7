"""Our launches are CUPTI's, our layouts are the driver's, and the program's results do not change."""

from functools import partial

from .. import require
from ..cases import case
from ..cupti import CuptiCounter, same_launches, verify
from ..job import Job
from ..process import Process
from ..programs import Program
from ..trace import Trace

SHARED = "-cudart=shared"
HOPPER = "-arch=sm_90"
AXPY = ["cuda/axpy.cu"]
ARGUMENTS = ["cuda/arguments.cu"]
FORMS = ["cuda/launch_forms.cu"]
SEPARATE = ["cuda/separate.cu", "cuda/separate_other.cu"]
PER_THREAD = "--default-stream=per-thread"

# With no -arch, a recent GPU runs code that the driver compiles from the PTX.
DEFAULT_BUILD = Program("default-13", AXPY)
PROGRAMS = [
    DEFAULT_BUILD,
    Program("default-12", AXPY, kit="12"),
    Program("shared-13", AXPY, [SHARED]),
    Program("shared-12", AXPY, [SHARED], kit="12"),
    Program("stripped", AXPY, [HOPPER, "-Xlinker=-s"]),
    Program("same-name", ["cuda/same_name.cu", "cuda/same_name_other.cu"], [HOPPER]),
    Program("arguments", ARGUMENTS, [HOPPER, "--extended-lambda"]),
    Program("arguments-ptx-shared-12", ARGUMENTS, [SHARED, "-arch=sm_75", "--extended-lambda"], kit="12"),
    Program("separate", SEPARATE, [HOPPER, "-rdc=true"]),
    Program("separate-ptx", SEPARATE, ["-gencode=arch=compute_80,code=compute_80", "-rdc=true"]),
    Program("separate-lto", SEPARATE, [HOPPER, "-rdc=true", "-dlto"]),
    Program("forms", FORMS, [HOPPER]),
    Program("forms-per-thread", FORMS, [HOPPER, PER_THREAD]),
    Program("forms-per-thread-shared", FORMS, [HOPPER, PER_THREAD, SHARED]),
]
LOAD_PTX = Program("load-ptx", ["cuda/load_ptx.cu"], ["-ldl"])
VECTOR_ADD = Program("vector_add.ptx", ["cuda/vector_add.cu"], ["-ptx"])

SCRIPTS = {
    "pytorch-training": ["torch_train.py"],
    "pytorch-training-bf16": ["torch_train.py", "--precision", "bf16"],
    "pytorch-libraries": ["torch_programs.py", "libraries"],
    "torch-compile": ["torch_programs.py", "compile"],
    "jax": ["jax_steps.py", "plain"],
    "cupy": ["cupy_kernels.py"],
}


def as_witnessed(process: Process, trace: Trace) -> None:
    """Holds each launch against what the program says it made (witness.cuh)."""
    said = process.said("launched")
    require(len(said) == len(trace.launches), f"the program made {len(said)} launches, we have {len(trace.launches)}")
    for made, ours in zip(said, trace.launches, strict=True):
        name = made.pop("launched")
        require(name in ours["name"], f"launch {ours['id']} is {name}, we say {ours['name']}")
        require(len(made["args"]) == len(ours["args"]), f"{name} has {len(made['args'])} arguments")
        for expected, found in [*zip(made.pop("args"), ours["args"], strict=True), (made, ours)]:
            for key, value in expected.items():
                require(found.get(key) == value, f"{name}: {key} is {value!s:.80}, we say {found.get(key)!s:.80}")


def compiled(program: Program, job: Job, inputs: tuple[Program, ...] = ()) -> str:
    process, trace, facts = verify(job, job.program(program, *map(job.machine.program, inputs)))
    as_witnessed(process, trace)
    if program.name.startswith("forms"):
        _, clustered, *cooperative, first_thread, second_thread = trace.launches
        require(clustered.get("cluster") == [2, 1, 1], f"cluster is {clustered.get('cluster')}")
        require(all(launch.get("cooperative") for launch in cooperative), "a cooperative launch is not marked")
        streams = {first_thread["stream"], second_thread["stream"]}
        require(len(streams) == 1 + (PER_THREAD in program.flags), f"two threads' default streams are {streams}")
    return facts


def script(words: list[str], job: Job) -> str:
    return verify(job, job.python(*words))[2]


for each in PROGRAMS:
    case(f"launches/{each.name}", timeout=60)(partial(compiled, each))
case("launches/load-ptx", timeout=60)(partial(compiled, LOAD_PTX, inputs=(VECTOR_ADD,)))
for label, command in SCRIPTS.items():
    case(f"launches/{label}")(partial(script, command))


@case("launches/bare-preload")
def bare_preload(job: Job) -> str:
    """With no command in front, into a live JSON Lines log."""
    counter, log = CuptiCounter(job), job.path("live.jsonl")
    env = counter.env | {"LD_PRELOAD": str(job.machine.shim), "CUDATRACE_OUTPUT": str(log)}
    job.start(job.python("torch_train.py", "--steps", "1"), env).wait()
    return same_launches(job.read(log), counter.read())
