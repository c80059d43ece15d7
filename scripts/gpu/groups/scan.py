"""`--scan` counts as PyTorch does, finds each planted NaN and each cause of a different result, and changes nothing."""

import re
import sys
from functools import partial
from pathlib import Path

from .. import TEST_PROGRAMS, all_of, require
from ..cases import case
from ..job import Job
from ..process import Command, Json
from ..programs import Program
from ..trace import Trace
from .why import HEALTHY_SCRIPTS

FOLDER = TEST_PROGRAMS / "scan"
KERNELS = Program("scan-kernels", ["scan/kernels.cu"], ["-arch=sm_90", "-cudart=shared", "-g", "-std=c++17"])
# Deterministic mode refuses cuBLAS without it.
CUBLAS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}


def script(path: Path, *args: str) -> Command:
    return [Path(sys.executable), path, *args]


def line_of(path: Path, mark: str) -> str:
    lines = enumerate(path.read_text().splitlines(), 1)
    return rf"{re.escape(path.name)}:{next(at for at, line in lines if re.search(f'  (#|//) {mark}$', line))}\b"


def ask(job: Job, verb: str, *traces: Trace) -> tuple[int | None, Json, str]:
    paths = [trace.path for trace in traces]
    data = job.cudatrace(verb, "--json", *paths, status=None)
    require(data.said("verdict"), data.complaint("gave no answer"))
    return data.status, data.said("verdict")[0], job.cudatrace(verb, *paths, status=None).stdout


def is_scanned(trace: Trace) -> str:
    trace.require_whole()
    missing = [launch["id"] for launch in trace.launches if "buffers" not in launch]
    require(
        trace.launches and not missing, f"{len(missing)} of {len(trace.launches)} launches lack a scan: {missing[:5]}"
    )
    return f"{len(trace.launches)} launches scanned"


def finds_no_nan(job: Job, trace: Trace) -> str:
    status, answer, text = ask(job, "why", trace)
    require(status == 0 and not any(finding["certain"] for finding in answer["findings"]), text[:1500])
    return text.splitlines()[0]


def finds_nan(job: Job, trace: Trace, first_line: str, *later: str) -> Json:
    status, answer, text = ask(job, "why", trace)
    found: Json = answer["findings"][0] if answer["findings"] else {}
    require(status == 1 and found.get("kind") == "first_nan" and found["certain"], f"no certain NaN:\n{text[:1500]}")
    missing = [it for it in later if not re.search(it, text)] + [first_line] * (not re.match(f".*{first_line}", text))
    require(not missing, f"nothing matches {missing}:\n{text[:1500]}")
    return found


@case("scan/counts")
def counts(job: Job) -> str:
    process, trace = job.record(script(FOLDER / "planted.py"), "--scan")
    launched = {it["address"]: it for launch in trace.launches for it in launch["buffers"] if not it.get("new")}
    copied = {it["buffer"]["address"]: it["buffer"] for it in trace.of_type("copy") if "buffer" in it}

    def counted(contents: Json) -> Json:
        return {"nan": contents["nan"], "inf": contents["inf"]}

    wrong = []
    for it in process.said("planted"):
        whole, rest = launched[it["planted"]], copied.get(hex(int(it["planted"], 16) + it["step"]))
        found = [counted(whole["before"]), counted(whole["after"]), counted(copied[it["planted"]]["after"])]
        is_same = whole["after"]["hash"] == copied[it["planted"]]["after"]["hash"] and whole["dtype"] == it["dtype"]
        if (
            found != [it["whole"]] * 3
            or not is_same
            or (it["length"] > 1 and counted(rest["after"] if rest else {}) != it["rest"])
        ):
            wrong.append((it, whole, rest))
    untyped = process.said("untyped")
    wrong += [
        (it, launched[it["untyped"]], None) for it in untyped if launched[it["untyped"]]["after"].get("as") != it["as"]
    ]
    require(untyped and not wrong, f"{len(wrong)} tensors are counted wrongly: {wrong[:3]}")
    return f"{len(process.said('planted'))} typed and {len(untyped)} untyped tensors agree with isnan and isinf"


def nan_in_script(path: Path, args: list[str], marks: list[str], words: str, job: Job) -> str:
    trace = job.record(script(path, *args), "--scan", status=None)[1]
    found = finds_nan(job, trace, f"{words}.*{line_of(path, marks[0])}", *(line_of(path, mark) for mark in marks[1:]))
    return str(found["summary"])


def fixed_script(path: Path, args: list[str], job: Job) -> str:
    trace = job.record(script(path, *args, "fixed"), "--scan")[1]
    return all_of(partial(is_scanned, trace), partial(finds_no_nan, job, trace))


ATTENTION, SOURCES = TEST_PROGRAMS / "cases/nan_attention.py", FOLDER / "nan_sources.py"
NAN_SCRIPTS: dict[str, tuple[Path, list[str], list[str], str]] = {
    "backward": (SOURCES, ["backward"], ["backward", "slope"], "step 5"),
    "compiled": (SOURCES, ["compiled"], ["compiled"], "step 5"),
    "masked": (SOURCES, ["masked"], ["masked", "mask"], "step 5"),
    "host": (SOURCES, ["host"], ["host"], "from the host"),
    "killed": (SOURCES, ["killed"], ["killed"], "aten::sqrt"),
    "cupy": (FOLDER / "cupy_nan.py", [], ["cause", "source"], "cupy_true_divide"),
}
for label, (source, arguments, marked, said) in NAN_SCRIPTS.items():
    case(f"scan/nan-{label}")(partial(nan_in_script, source, arguments, marked, said))
    if label not in ("host", "killed"):
        case(f"scan/nan-{label}-fixed")(partial(fixed_script, source, arguments))
case("scan/nan-attention-fixed")(partial(fixed_script, ATTENTION, []))


def attention(flags: list[str], first_line: str, later: list[str], job: Job) -> str:
    return str(finds_nan(job, job.record(script(ATTENTION), "--scan", *flags)[1], first_line, *later)["summary"])


OVERFLOW = [rf"first written by launch #\d+: aten::bmm at .*{line_of(ATTENTION, 'cause')}.*inputs were finite"]
case("scan/nan-attention")(partial(attention, [], "step 12: aten::_softmax", OVERFLOW))
case("scan/nan-attention-kernel")(partial(attention, ["--kernel", "softmax"], "aten::_softmax", ["Inf"]))
case("scan/nan-attention-keep")(partial(attention, ["--keep", "1M", "--marks", "--timing"], "aten::_softmax", OVERFLOW))


def plain_cuda(way: str, job: Job) -> str:
    def recorded(*args: str) -> tuple[Json, Trace]:
        process, trace = job.record(job.program(KERNELS, way, *args), "--scan")
        untraced = job.start(job.program(KERNELS, way, *args)).wait()
        require(process.stdout == untraced.stdout, f"it prints {process.stdout}, and untraced {untraced.stdout}")
        is_scanned(trace)
        return process.said("nan")[0], trace

    (result, trace), (_, fixed) = recorded(), recorded("fixed")
    finds_no_nan(job, fixed)
    found = finds_nan(job, trace, "normalize", r"first written by launch #\d+: grow")
    require(found["launches"][0] == trace.launches[-1]["id"], f"it names {found['launches']}")
    require(found["nan"]["buffer"]["nan"] == result["nan"] > 0, f"{found['nan']}, and the program counts {result}")
    return str(found["summary"])


for each in ("direct", "captured", "built", "enabled", "child"):
    case(f"scan/cuda-{each}")(partial(plain_cuda, each))


def data_changes(job: Job, first: Trace, second: Trace) -> tuple[int | None, list[Json], str]:
    status, answer, text = ask(job, "diff", first, second)
    return status, [change for change in answer["changes"] if change["kind"] == "data"], text


def has_same_data(job: Job, first: Trace, second: Trace) -> str:
    status, changes, text = data_changes(job, first, second)
    require(status == 0 and not changes, f"two runs differ:\n{text[:1500]}")
    return "two runs have the same data"


def runs_part(how: str, cause: str, job: Job) -> str:
    source = TEST_PROGRAMS / "cases/same_seed.py"
    first, second = (job.record(script(source, how), "--scan")[1] for _ in range(2))
    if how == "fixed":
        return has_same_data(job, first, second)
    status, changes, text = data_changes(job, first, second)
    is_right = changes and changes[0]["data"]["cause"] == cause and re.match(f".*{line_of(source, how)}", text)
    require(status == 1 and is_right, f"the answer is not {cause} at the marked line:\n{text[:1500]}")
    return text.splitlines()[0]


for each, why in {"mixup": "argument", "reseed": "argument", "atomics": "nondeterminism", "fixed": ""}.items():
    case(f"scan/seed-{each}")(partial(runs_part, each, why))


def changes_alike(fast: Trace, full: Trace) -> str:
    """What the scan takes as known is what reading it would have found."""

    def changed(launch: Json, other: Json) -> set[tuple[int, int]]:
        # Workspaces are skipped, and a stale pointer in padding can reach a new tensor in one run only.
        unknown = {(it["argument"], it["bytes"]) for it in other.get("buffers", []) if it.get("new") or "skipped" in it}
        typed = [it for it in launch.get("buffers", []) if "dtype" in it and "before" in it and not it.get("new")]
        return {(it["argument"], it["bytes"]) for it in typed if it["before"]["hash"] != it["after"]["hash"]} - unknown

    pairs = zip(fast.launches, full.launches, strict=True)
    odd = [(ours["id"], ours.get("ops")) for ours, theirs in pairs if changed(ours, theirs) != changed(theirs, ours)]
    require(not odd, f"--scan=full finds other buffers changed, in {len(odd)} launches: {odd[:3]}")
    return "--scan=full agrees"


def healthy(name: str, job: Job) -> str:
    command = script(FOLDER / "healthy.py", name)
    paths = [job.path("recording") for _ in range(2)]
    recorders = [job.recorder(path, flag) for path, flag in zip(paths, ("--scan", "--scan=full"), strict=True)]
    processes = [job.start([*recorder, *command], CUBLAS) for recorder in (*recorders, [])]
    results = [process.wait().said("result") for process in processes]
    fast, full = map(job.read, paths)
    return all_of(
        lambda: require(results[0] and results[0] == results[1] == results[2], "its results are not as untraced"),
        partial(is_scanned, fast),
        partial(finds_no_nan, job, fast),
        partial(has_same_data, job, fast, full),
        partial(changes_alike, fast, full),
    )


for each in ("masks", "scaler", "empty", "deterministic", "kv-cache", "resnet", "llama", "generation"):
    case(f"scan/healthy-{each}")(partial(healthy, each))


def variety(family: str, job: Job) -> str:
    trace = job.record(script(FOLDER / "variety.py", family), "--scan")[1]
    return all_of(partial(is_scanned, trace), partial(finds_no_nan, job, trace))


for each in ("attention", "layers", "functions", "vision", "language"):
    case(f"scan/variety-{each}")(partial(variety, each))


def other_healthy(words: list[str], env: dict[str, str], job: Job) -> str:
    untraced = job.start(job.python(*words), env)
    process, trace = job.record(job.python(*words), "--scan", env=env)
    require(process.said("result") == untraced.wait().said("result"), "its results are not as untraced")
    return finds_no_nan(job, trace)


for label, (command_words, variables) in HEALTHY_SCRIPTS.items():
    if label != "pytorch":
        case(f"scan/healthy-{label}")(partial(other_healthy, command_words, variables))


@case("scan/healthy-nccl")
def healthy_ranks(job: Job) -> str:
    return finds_no_nan(job, job.record(job.torchrun(TEST_PROGRAMS / "python/torch_nccl.py"), "--scan")[1])
