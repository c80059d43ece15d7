"""The programs of test-programs/cases: each has a known answer, and is healthy with the argument `fixed`.

Each is recorded with no flags and with `--marks --stacks`. Where no command can give the answer, the
check is that none claims more than it examined.
"""

import contextlib
import os
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import TEST_PROGRAMS, all_of, require
from ..cases import case
from ..job import Job
from ..process import Command, Json, Process
from ..programs import Program
from ..trace import Trace
from ..verdict import finds_nothing

FOLDER = TEST_PROGRAMS / "cases"
SOURCES = sorted(file.name for file in FOLDER.iterdir() if file.suffix in (".cu", ".py"))
COMPILED = {
    source: Program(Path(source).stem, [f"cases/{source}"], ["-arch=sm_90", "-g", "-lineinfo"])
    for source in SOURCES
    if source.endswith(".cu")
}
TWO_RANKS = {"collectives.py", "host_deadlock.py"}
MODES = {"plain": [], "flags": ["--marks", "--stacks"]}


@dataclass(frozen=True)
class Answer:
    """What `why` or `check` said, for programs and for people."""

    status: int | None
    findings: list[Json]
    text: str

    def require(self, condition: object, complaint: str) -> None:
        require(condition, f"{complaint}:\n{self.text[:1500]}")

    def says(self, *patterns: str) -> None:
        for pattern in patterns:
            self.require(re.search(pattern, self.text), f"nothing matches {pattern!r}")

    def finds(self, *kinds: str) -> Json:
        self.require(self.findings and self.findings[0]["kind"] in kinds, f"the first finding is none of {kinds}")
        return self.findings[0]

    def is_sure_only_of(self, *kinds: str) -> None:
        wrong = [finding["kind"] for finding in self.findings if finding["certain"] and finding["kind"] not in kinds]
        self.require(not wrong, f"SURE AND WRONG, of {wrong}")

    def gives_no_all_clear(self) -> None:
        self.require(not re.search(r"^healthy\b|arguments look valid", self.text), "it claims more than it examined")


def kill_workers(process: Process, trace: Trace) -> None:
    """torchrun gives each worker a session of its own, out of reach of the case's clean-up."""
    for line in trace.of_type("process") if process.status is None else []:
        with contextlib.suppress(ProcessLookupError):
            os.kill(line["pid"], signal.SIGKILL)


@dataclass(frozen=True)
class Subject:
    """One program, to be recorded with one set of flags."""

    job: Job
    source: str
    flags: list[str]

    def command(self, *args: str) -> Command:
        if self.source in COMPILED:
            return self.job.program(COMPILED[self.source], *args)
        if self.source in TWO_RANKS:
            return self.job.torchrun(FOLDER / self.source, *args)
        return [Path(sys.executable), FOLDER / self.source, *args]

    def record(self, *args: str, fails: bool = False) -> Trace:
        process, trace = self.job.record(self.command(*args), *self.flags, status=None)
        require((process.status != 0) == fails, process.complaint(f"ended with {process.status}"))
        return trace

    @contextlib.contextmanager
    def stuck(self, is_stuck: Callable[[Process, Trace], bool], *args: str) -> Iterator[Trace]:
        """The trace of a job that has stopped moving. The job is killed afterwards."""
        recording = self.job.path("recording")
        process = self.job.start([*self.job.recorder(recording, *self.flags), *self.command(*args)])
        trace, quiet_since = Trace(recording, []), time.monotonic()
        try:
            while not is_stuck(process, trace) or time.monotonic() - quiet_since < 2:
                require(process.status is None, process.complaint("never got stuck"))
                time.sleep(0.5)
                latest = self.job.read(recording) if any(recording.glob("*.ctrace")) else trace
                if len(latest.records) != len(trace.records):
                    trace, quiet_since = latest, time.monotonic()
            yield trace
        finally:
            kill_workers(process, trace)
        process.wait(None)

    def ask(self, verb: str, trace: Trace) -> Answer:
        text = self.job.cudatrace(verb, trace.path, status=None)
        data = self.job.cudatrace(verb, "--json", trace.path, status=None)
        require(data.said("findings"), data.complaint("gave no answer"))
        return Answer(data.status, data.said("findings")[0]["findings"], text.stdout)

    def json(self, *args: str | Path) -> Json:
        process = self.job.cudatrace(args[0], "--json", *args[1:], status=None)
        require(process.said("verdict"), process.complaint("gave no answer"))
        return process.said("verdict")[0]

    def lines(self, *marks: str) -> list[str]:
        """Patterns for the marked lines; none where the recording has no stacks to give them."""
        numbered = list(enumerate((FOLDER / self.source).read_text().splitlines(), 1))
        numbers = [next(at for at, line in numbered if re.search(f"  (#|//) {mark}$", line)) for mark in marks]
        return [rf"{re.escape(Path(self.source).name)}:{number}\b" for number in numbers if "--stacks" in self.flags]


Check = Callable[[Subject], str]


def run(check: Check, source: str, flags: list[str], job: Job) -> str:
    return check(Subject(job, source, flags))


def checks(source: str, variant: str = "", *, alone: bool = False) -> Callable[[Check], Check]:
    """Registers a check of `source` in each mode."""

    def register(check: Check) -> Check:
        for mode, flags in MODES.items():
            name = "-".join(filter(None, [Path(source).stem.replace("_", "-"), variant, mode]))
            case(f"cases/{name}", alone=alone)(partial(run, check, source, flags))
        return check

    return register


def is_clean(subject: Subject, *args: str) -> str:
    trace = subject.record(*args, "fixed")

    def clean(verb: str) -> str:
        answer = subject.ask(verb, trace)
        answer.require(answer.status == 0, f"{verb} ended with {answer.status}")
        return finds_nothing(verb, answer.findings, answer.text)

    return f"{len(trace.launches)} launches; {all_of(partial(clean, 'why'), partial(clean, 'check'))}"


for each in SOURCES:
    checks(each, "fixed")(is_clean)


@dataclass(frozen=True)
class Culprit:
    """The nth launch whose name matches, what the answer says of its cause, and the lines that it names."""

    kernel: str
    nth: int
    cause: list[str]
    marks: tuple[str, ...] = ("cause",)

    def is_blamed(self, subject: Subject, trace: Trace) -> str:
        named = [launch["id"] for launch in trace.launches if re.search(self.kernel, launch["name"] or "")]
        require(len(named) >= self.nth, f"only {len(named)} launches match {self.kernel!r}")
        culprit, answer = named[self.nth - 1], subject.ask("why", trace)
        finding = answer.finds("device_fault", "unfinished")
        candidates = finding["launches"]
        answer.require(not finding["certain"] or candidates == [culprit], f"SURE AND WRONG, it is #{culprit}")
        answer.require(culprit in candidates[: 1 if subject.flags else 3], f"it is #{culprit}, not {candidates[:5]}")
        answer.gives_no_all_clear()
        if subject.flags:
            answer.says(*self.cause, *subject.lines(*self.marks))
        return f"#{culprit} is candidate {candidates.index(culprit) + 1} of {len(candidates)}"

    def faults(self, subject: Subject) -> str:
        return self.is_blamed(subject, subject.record(fails=True))


FAULTS = {
    "embedding_masked_by_cublas.py": Culprit("gather|indexSelect", 3, ["assert"]),
    # One mul runs before the capture, so this is that of the seventh replay.
    "graph_reads_old_tensor.py": Culprit("MulFunctor", 8, ["freed"], ("reads", "frees")),
    "misaligned_view.cu": Culprit("copy_wide", 3, [r"argument 0\b.*align"]),
    "offset_overflow.py": Culprit("copy_rows", 3, [r"argument 0\b", "2 GiB|32-bit"]),
    "struct_argument.cu": Culprit("apply", 4, [r"argument 0\b.*differ|differ.*argument 0\b|16,?777,?216"]),
    "triton_stride.py": Culprit("scale_rows", 6, [r"argument 4\b", "2,?097,?152"]),
}
for each, fault in FAULTS.items():
    checks(each)(fault.faults)


def open_waits(trace: Trace) -> int:
    return sum(wait["status"] is None for wait in trace.of_type("sync"))


# Alone, since a kernel that spins slows every other process on the GPU.
@checks("grid_barrier.cu", alone=True)
def grid_barrier(subject: Subject) -> str:
    with subject.stuck(lambda _, trace: open_waits(trace) == 1) as trace:
        resident = 2 * trace.of_type("device")[0]["multiprocessors"]
        return Culprit("meet", 2, [rf"\b300\b.*\b{resident}\b|\b{resident}\b.*\b300\b"]).is_blamed(subject, trace)


@checks("host_deadlock.py")
def host_deadlock(subject: Subject) -> str:
    with subject.stuck(lambda process, _: len(re.findall(r"(?m)^[01] 8 ", process.stdout)) == 2) as trace:
        # The job's own time-out ends it after 70 seconds.
        patience = time.monotonic() + 45
        while not (live := subject.ask("why", trace)).findings and time.monotonic() < patience:
            time.sleep(2)
    summary = live.finds("stalled")["summary"]
    if subject.flags:
        live.require(live.text.count(f"{subject.source}:") >= 2, "not every rank has its last line")
    subject.ask("why", trace).finds("job_failed", "stalled")
    return str(summary)


@checks("capture_sync.py")
def capture_sync(subject: Subject) -> str:
    answer = subject.ask("why", subject.record(fails=True))
    answer.says("(?i)capture", *subject.lines("cause"))
    return str(answer.finds("failed_call")["summary"])


@checks("forked_child.cu")
def forked_child(subject: Subject) -> str:
    trace = subject.record(fails=True)
    answer = subject.ask("why", trace)
    finding = answer.finds("failed_call")
    answer.require(finding["pid"] != trace.launches[0]["pid"], "the parent is blamed")
    answer.says("fork", *subject.lines("cause"))
    return str(finding["summary"])


@checks("escapes_capture.cu")
def escapes_capture(subject: Subject) -> str:
    trace = subject.record(fails=True)
    answer = subject.ask("check", trace)
    finding = answer.finds("escaped_capture")
    escaped = [launch["id"] for launch in trace.launches if "twice" in launch["name"]]
    answer.require(finding["launches"] == escaped, f"it is {escaped}")
    answer.says(*subject.lines("cause"))
    return str(finding["summary"])


def fails_with_no_cuda_error(better_kind: str, subject: Subject) -> str:
    trace = subject.record(fails=True)
    why, check = subject.ask("why", trace), subject.ask("check", trace)
    why.require(why.status != 0, "a job that failed is called clean")
    why.gives_no_all_clear()
    check.is_sure_only_of(better_kind)
    return str(why.finds("job_failed", better_kind)["summary"])


checks("out_of_memory.py")(partial(fails_with_no_cuda_error, "out_of_memory"))
checks("missing_record_stream.py")(partial(fails_with_no_cuda_error, "race"))


def computes_wrongly(args: list[str], better_kind: str, subject: Subject) -> str:
    answer = subject.ask("why", subject.record(*args))
    answer.is_sure_only_of(better_kind)
    answer.gives_no_all_clear()
    return answer.text.splitlines()[0]


checks("nan_attention.py")(partial(computes_wrongly, [], "first_nan"))


@checks("graph_reads_old_tensor.py", "silent")
def reads_another_tensor(subject: Subject) -> str:
    answer = subject.ask("check", subject.record("silent"))
    answer.is_sure_only_of("freed_tensor")
    if not any(finding["kind"] == "freed_tensor" for finding in answer.findings):
        answer.says("caching allocator")
    return answer.text.splitlines()[0]


def runs_part(how: str, subject: Subject) -> str:
    first, second = subject.record(how), subject.record(how)
    answer = subject.job.cudatrace("diff", first.path, second.path, status=None)
    admits = re.search(r"not compared", answer.stdout)
    require(answer.status == 1 or admits, f"it finds no change, and does not say what it left out:\n{answer.stdout}")
    return "the runs differ" if answer.status == 1 else "diff says what it did not compare"


for each in ("mixup", "reseed", "atomics"):
    checks("same_seed.py", each)(partial(runs_part, each))


@checks("attention_fallback.py")
def attention_fallback(subject: Subject) -> str:
    fused, plain = subject.record("fixed"), subject.record()
    changes = subject.json("diff", fused.path, plain.path)["changes"]
    in_fused, in_plain = (Counter(launch["symbol"] for launch in trace.launches) for trace in (fused, plain))
    gone_or_new = [change for change in changes if change["kind"] in ("added", "removed", "replaced")]
    kept = [change["name"] for change in gone_or_new if in_fused[change["symbol"]] == in_plain[change["symbol"]]]
    require(not kept, f"said to come or go, though both runs launch them equally often: {kept}")
    require(re.search("(?i)softmax", str(gone_or_new)), f"no softmax is new: {str(gone_or_new)[:1000]}")
    return f"{len(gone_or_new)} kernels come or go"


@checks("recompile_each_step.py")
def recompile_each_step(subject: Subject) -> str:
    trace = subject.record()
    report, diff = subject.json("report", trace.path), subject.json("diff", trace.path, trace.path)
    counts = len(report["kernels"]), diff["a"]["kernels"]
    require(counts[0] == counts[1], f"report counts {counts[0]} kernels, and diff {counts[1]}")
    loads = report["processes"][0]["loads"]["count"]
    require(loads >= 16, f"{loads} loads in 16 steps")
    return f"{counts[0]} kernels, {loads} loads"


@checks("slow_finetune.py")
def slow_finetune(subject: Subject) -> str:
    trace = Subject(subject.job, subject.source, [*subject.flags, "--timing"]).record()
    report = subject.json("report", trace.path)
    gpu = report["processes"][0]["gpus"][0]
    text = " ".join(line["text"] for line in report["verdict"] if line["topic"] == "bound")
    # The loader's pauses alone can take as long as the gaps between launches.
    if gpu["idle_paused_ns"] > gpu["idle_launching_ns"] / 2:
        require(gpu["bound"] != "launch" or "pause" in text, f"launches get all the blame: {text}")
    require(gpu["bound"] != "gpu", f"the GPU gets the blame: {text}")
    return text
