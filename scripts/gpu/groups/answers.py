"""The programs whose answer takes `--ops` get it, with the lines that their source marks; their `fixed` twins do not."""

import re
from collections.abc import Callable
from functools import partial

from .. import all_of, require
from ..cases import case
from ..job import Job
from ..process import Json
from ..trace import Trace
from .cases import Check, Subject, is_clean, run

FLAGS = ["--ops", "--stacks"]
FIRST_SCREEN = 24
STREAMS = "../python/torch_streams.py"


def answers(name: str, source: str, *flags: str) -> Callable[[Check], Check]:
    """A case that takes GPU times has the GPU to itself."""

    def register(check: Check) -> Check:
        case(f"answers/{name}", alone="--timing" in flags)(partial(run, check, source, [*FLAGS, *flags]))
        return check

    return register


def causes(subject: Subject, trace: Trace) -> list[Json]:
    return list(subject.json("report", trace.path)["causes"])


@answers("slow-finetune", "slow_finetune.py", "--timing")
def slow_finetune(subject: Subject) -> str:
    trace = subject.record()
    screen = "\n".join(subject.job.cudatrace("report", trace.path).stdout.splitlines()[:FIRST_SCREEN])
    sites = [(cause["kind"], cause["call_site"] or "") for cause in causes(subject, trace)]
    # The loader sleeps in a worker, so its pause shows where the loop takes the next batch.
    marks = {
        "host_pause": "the loader's pause shows here",
        "layout_copy": "cause: a needless copy",
        "slow_kernel": "cause: repeated indices .*",
        "blocking_wait": "cause: a wait in every layer",
        "pageable_copy": "cause: 64 MiB .*",
    }
    for kind, line in zip(marks, subject.lines(*marks.values()), strict=True):
        is_found = any(kind == found and re.search(line, site) for found, site in sites)
        require(is_found and re.search(line, screen), f"no {kind} at {line}:\n{screen}")
    return screen


@answers("slow-finetune-fixed", "slow_finetune.py", "--timing")
def mended_finetune(subject: Subject) -> str:
    found = causes(subject, subject.record("fixed"))
    texts = "\n".join(cause["text"] for cause in found)
    require(all(cause["kind"] == "launch_overhead" for cause in found), f"a cause is left:\n{texts}")
    return texts or "no cause"


@answers("recompile-each-step", "recompile_each_step.py")
def recompile_each_step(subject: Subject) -> str:
    found, mended = (causes(subject, subject.record(*args)) for args in ([], ["fixed"]))
    require(found and found[0]["kind"] == "recompile", f"the causes are {found}")
    require(re.search(f"rotate .*{subject.lines('cause')[0]}", found[0]["text"]), found[0]["text"])
    require(all(cause["kind"] != "recompile" for cause in mended), f"the causes of `fixed` are {mended}")
    return str(found[0]["text"])


@answers("out-of-memory", "out_of_memory.py")
def out_of_memory(subject: Subject) -> str:
    trace = subject.record(fails=True)
    why = subject.ask("why", trace)
    why.finds("out_of_memory")
    first_lines = [text.splitlines()[0] for text in (why.text, subject.job.cudatrace("memory", trace.path).stdout)]
    for first in first_lines:
        require(re.search(subject.lines("cause")[0], first) and "a step" in first, f"the answer is: {first}")
    return first_lines[0]


def is_certain(kind: str, args: list[str], marks: list[str], subject: Subject, *, fails: bool = False) -> str:
    answer = subject.ask("check", subject.record(*args, fails=fails))
    answer.require(answer.finds(kind)["certain"], "it is only a guess")
    answer.is_sure_only_of(kind)
    answer.says(*subject.lines(*marks))
    return answer.text.splitlines()[0]


answers("missing-record-stream", "missing_record_stream.py")(partial(is_certain, "race", [], ["cause"], fails=True))
answers("graph-reads-old-tensor", "graph_reads_old_tensor.py")(
    partial(is_certain, "freed_tensor", ["silent"], ["reads", "frees"])
)
for each in ("out_of_memory", "missing_record_stream", "graph_reads_old_tensor"):
    answers(f"{each.replace('_', '-')}-fixed", f"{each}.py")(is_clean)


def with_its_twin(kind: str, program: str, job: Job) -> str:
    subject = Subject(job, STREAMS, FLAGS)
    return all_of(partial(is_certain, kind, [program], [program], subject), partial(is_clean, subject, program))


for each, finding in {"missing_wait": "race", "prefetch": "race", "rebound_input": "freed_tensor"}.items():
    case(f"answers/{each.replace('_', '-')}")(partial(with_its_twin, finding, each))
answers("orderly-streams", STREAMS)(lambda subject: is_clean(subject, "healthy"))
