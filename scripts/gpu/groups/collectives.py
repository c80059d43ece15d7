"""Real NCCL ranks that share the GPU: their calls against NCCL's own log, and the answers on planted faults."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .. import TEST_PROGRAMS, require
from ..cases import case
from ..job import Job
from ..process import Command, Json, Process
from ..trace import Trace
from .cases import Answer, Subject, kill_workers

JOBS = "../collectives/torch_jobs.py"
LOGGED = re.compile(
    r"NCCL INFO (\w+): opCount \w+ sendbuff \S+ recvbuff \S+ count (\d+) datatype (\d+) op (\d+) root (\d+) "
    r"comm (\S+) \[nranks=(\d+)\]"
)
# In the order of NCCL's numbers.
DTYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16"]
REDUCTIONS = ["sum", "prod", "max", "min", "avg", "pre_mul_sum"]
# In the healthy steps before it, collectives.py makes two calls each.
BAD_SEQUENCE = 2 * 5 + 1
DELAY_NS = 50e6


@dataclass(frozen=True)
class Ranks(Subject):
    def command(self, *args: str) -> Command:
        return self.job.torchrun(
            (TEST_PROGRAMS / "cases" / self.source).resolve(), *args, ranks=3 if "by_ctypes" in args else 2
        )


def on_ranks(name: str, source: str, *flags: str, alone: bool = False) -> Callable[[Callable[[Ranks], str]], None]:
    def register(check: Callable[[Ranks], str]) -> None:
        case(f"collectives/ranks-{name}", alone=alone, timeout=70)(lambda job: check(Ranks(job, source, list(flags))))

    return register


def require_the_logged_calls(job: Job, trace: Trace) -> None:
    """Each communicator is told by the order of its first use, since NCCL's log has only its address."""
    for process in trace.of_type("process"):
        logs = [file.read_text() for file in job.folder.glob(f"nccl-{process['pid']}.log")]
        handles: dict[str, int] = {}
        logged = [
            (
                name.lower(),
                int(count),
                DTYPES[int(dtype)],
                REDUCTIONS[min(int(op), len(REDUCTIONS) - 1)],
                int(root),
                handles.setdefault(handle, len(handles)),
                int(ranks),
            )
            for name, count, dtype, op, root, handle, ranks in LOGGED.findall("".join(logs))
        ]
        handles = {}
        recorded = [
            (
                call["operation"].replace("_", ""),
                call["count"],
                call["dtype"],
                call.get("reduction", "sum"),
                call.get("root", call.get("peer", 0)),
                handles.setdefault(call["communicator"], len(handles)),
                call["ranks"],
            )
            for call in trace.of_type("collective")
            if call["process"] == process["process"] and "graph" not in call
        ]
        require(recorded == logged, f"rank {process['rank']} recorded {recorded}, and NCCL logged {logged}")


def require_their_launches(trace: Trace) -> None:
    calls = [call for call in trace.of_type("collective") if not call.get("captured")]
    carriers = {(call["process"], launch) for call in calls if call["ranks"] > 1 for launch in call["launches"]}
    kernels = {(it["process"], it["id"]) for it in trace.launches if "ncclDevKernel" in it["symbol"]}
    late = [call for call in calls if call.get("in_progress")]
    require(carriers <= kernels if late else carriers == kernels, f"calls and kernels differ in {carriers ^ kernels}")


def is_healthy(name: str, env: dict[str, str], ranks: Ranks) -> str:
    job = ranks.job
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "COLL", "NCCL_DEBUG_FILE": f"{job.folder}/nccl-%p.log"}
    _, trace = job.record(ranks.command(name), *ranks.flags, env=logging | env)
    trace.require_whole()
    require_the_logged_calls(job, trace)
    require_their_launches(trace)
    why = ranks.ask("why", trace)
    why.require(why.status == 0 and not why.findings and "no recorded call" not in why.text, "it is not clean")
    why.says(r"whose .* agree")
    job.cudatrace("diff", "--ranks", trace.path)
    return f"{len(trace.of_type('collective'))} calls; {why.text.splitlines()[0]}"


on_ranks("ddp", JOBS, "--timing")(partial(is_healthy, "ddp", {}))
on_ranks("pipeline", JOBS)(partial(is_healthy, "pipeline", {}))
on_ranks("every-kind", JOBS)(partial(is_healthy, "every_kind", {}))
on_ranks("by-ctypes", JOBS)(partial(is_healthy, "by_ctypes", {}))
on_ranks("graph", JOBS)(partial(is_healthy, "graph", {}))
on_ranks("nonblocking", JOBS)(partial(is_healthy, "graph", {"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"}))


def blames(answer: Answer, kind: str, *lines: str) -> Json:
    """The first finding is of rank 1."""
    finding = answer.finds(kind)
    answer.require(answer.status == 1 and finding["rank"] == 1, f"it ends with {answer.status}, on {finding['rank']}")
    answer.says(*lines)
    return finding


def disagrees(answer: Answer, field: str, sequence: int, *lines: str) -> str:
    mismatch = blames(answer, "collective_mismatch", *lines)["mismatch"]
    answer.require((mismatch["differs_in"], mismatch["sequence"]) == ([field], sequence), f"it gives {mismatch}")
    return answer.text.splitlines()[0]


def both_wait_after(calls: int, _: Process, trace: Trace) -> bool:
    """On a busy GPU any wait can be long, so the count of both ranks' calls says which this is."""
    waiting = {call["process"] for call in trace.records if call.get("status", 0) is None}
    return len(trace.of_type("collective")) == calls and len(waiting) == 2


@on_ranks("size", "collectives.py", "--stacks")
def size(ranks: Ranks) -> str:
    trace = ranks.record("size")
    ranks.job.cudatrace("diff", "--ranks", trace.path, status=1)
    return disagrees(ranks.ask("why", trace), "count", BAD_SEQUENCE, r"collectives\.py:17\b", "rank 1 did not")


@on_ranks("skip", "collectives.py", "--stacks")
def skip(ranks: Ranks) -> str:
    with ranks.stuck(partial(both_wait_after, 23), "skip") as trace:
        live = ranks.ask("why", trace)
    said = [r"collectives\.py:17\b", r"collectives\.py:18\b", "rank 1 probably left out that all_reduce"]
    disagrees(ranks.ask("why", trace), "operation", BAD_SEQUENCE, *said)
    return disagrees(live, "operation", BAD_SEQUENCE, *said)


@on_ranks("dtype", JOBS, "--stacks")
def dtype(ranks: Ranks) -> str:
    return disagrees(ranks.ask("why", ranks.record("dtype")), "dtype", 6, *ranks.lines("dtype"))


@on_ranks("graph-size", JOBS, "--stacks")
def graph_size(ranks: Ranks) -> str:
    answer = ranks.ask("why", ranks.record("graph_size"))
    return disagrees(answer, "count", 3, "replay 1 of graph", *ranks.lines("captured"))


@on_ranks("killed", JOBS, "--stacks")
def killed(ranks: Ranks) -> str:
    answer = ranks.ask("why", ranks.record("killed", fails=True))
    return str(blames(answer, "job_failed", "rank 1 never entered all_reduce #6", *ranks.lines("sum"))["summary"])


@on_ranks("faults", JOBS, "--stacks")
def faults(ranks: Ranks) -> str:
    answer = ranks.ask("why", ranks.record("faults", fails=True))
    return str(blames(answer, "device_fault", "all_reduce #6", *ranks.lines("fault"))["summary"])


@on_ranks("stalls", JOBS)
def stalls(ranks: Ranks) -> str:
    with ranks.stuck(lambda _, trace: len(trace.of_type("collective")) == 11, "stalls") as trace:
        # How long makes a stall depends on the pauses of its start-up.
        while (answer := ranks.ask("why", trace)).findings[0]["kind"] != "stalled":
            blames(answer, "collective_mismatch", "rank 1 has not entered all_reduce #6")
            time.sleep(2)
    return str(blames(answer, "stalled", "rank 0 waits for it in all_reduce #6")["summary"])


@on_ranks("times-out", JOBS)
def times_out(ranks: Ranks) -> str:
    # PyTorch would wait a minute for its flight recorder.
    env = {"TORCH_NCCL_DUMP_ON_TIMEOUT": "0", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "100"}
    _, trace = ranks.job.record(ranks.command("times_out"), env=env, status=1)
    return str(blames(ranks.ask("why", trace), "job_failed", "left waiting for it in all_reduce #7")["summary"])


@on_ranks("leaves", JOBS)
def leaves(ranks: Ranks) -> str:
    recording = ranks.job.path("recording")
    process = ranks.job.start([*ranks.job.recorder(recording), *ranks.command("leaves")])
    # Rank 0 waits for ever or gets an error, as the closing of rank 1's sockets falls out.
    try:
        while "never entered" not in ranks.job.cudatrace("why", recording, status=None).stdout:
            require(process.status is None, process.complaint("ended, and no rank is named"))
            time.sleep(1)
        answer = ranks.ask("why", Trace(recording, []))
    finally:
        kill_workers(process, ranks.job.read(recording))
    return str(blames(answer, "collective_mismatch", "rank 1 never entered all_reduce #6")["summary"])


@on_ranks("both-send", JOBS, "--stacks")
def both_send(ranks: Ranks) -> str:
    with ranks.stuck(partial(both_wait_after, 24), "both_send") as trace:
        answer = ranks.ask("why", trace)
    answer.says("wait for each other", "belong in one group", *ranks.lines("send"))
    return str(answer.finds("collective_mismatch")["summary"])


def spins(ranks: Ranks) -> str:
    with ranks.stuck(partial(both_wait_after, 12), "spins") as trace:
        answer = ranks.ask("why", trace)
    blames(answer, "unfinished", *ranks.lines("spin"))
    answer.require("spin_kernel" in answer.text.splitlines()[0], "another kernel is blamed")
    return answer.text.splitlines()[0]


on_ranks("spins", JOBS, "--stacks")(spins)
on_ranks("spins-marks", JOBS, "--stacks", "--marks")(spins)


@on_ranks("opposite", JOBS, "--stacks")
def opposite(ranks: Ranks) -> str:
    with ranks.stuck(partial(both_wait_after, 24), "opposite") as trace:
        answer = ranks.ask("why", trace)
    answer.says("in opposite orders", *ranks.lines("order"))
    return str(answer.finds("collective_mismatch")["summary"])


@on_ranks("straggles", JOBS, "--timing", alone=True)
def straggles(ranks: Ranks) -> str:
    report = ranks.json("report", ranks.record("straggles").path)
    arrivals = report["collectives"]["arrivals"]
    last = arrivals["ranks"][0]
    require(arrivals["has_straggler"] and last["rank"] == 1, f"the straggler is not named: {arrivals}")
    require(abs(last["typical_ns"] / DELAY_NS - 1) < 0.15, f"the planted delay is {DELAY_NS} ns: {arrivals}")
    return str(report["verdict"][0]["text"])
