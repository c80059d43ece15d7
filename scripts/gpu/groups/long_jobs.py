"""The modes that can stay on: what they cost, how right they are, and what `--keep` leaves of a long job."""

from collections import Counter
from functools import partial
from pathlib import Path

from .. import require
from ..cases import case
from ..cupti import CuptiCounter
from ..job import Job
from ..programs import Program
from ..trace import brief
from ..turns import Worker
from ..verdict import finds_nothing
from .overhead import BATCH, LAUNCH_LOOP, Rotation, Table, added_ns, paired_batches, ratio, recorded
from .why import FAULTS, ask, culprit, names

SAMPLER = Program("sampler.so", ["bench/sampler.c"], ["-O2", "-shared", "-Xcompiler=-fPIC", "-cudart=none", "-lrt"])
SERVER = Program("server", ["cuda/server.cu"], ["-arch=sm_90"])

ALWAYS_ON = ["--keep=1M", "--marks=32", "--timing=sampled"]
MOST_SHARE_OF_SAMPLES = 0.012
# For each large kernel of a graph, and for the sum of direct launches, whose kernels have few samples in so short a run.
GRAPH_TOLERANCE, DIRECT_TOLERANCE = 0.05, 0.25


@case("long-jobs/shim-samples", alone=True, timeout=60)
def shim_samples(job: Job) -> str:
    command = job.python("torch_samples.py", job.machine.program(SAMPLER), "4")
    found = job.start([*job.recorder(job.scratch / "recording"), *command]).wait().said("work")
    shares = {it["work"]: it["in_shim"] / it["samples"] for it in found}
    facts = "; ".join(f"{it['work']}: {shares[it['work']]:.2%} of {it['samples']} samples" for it in found)
    require(max(shares.values()) <= MOST_SHARE_OF_SAMPLES, f"MISSED {MOST_SHARE_OF_SAMPLES:.1%}: {facts}")
    return facts


@case("long-jobs/cost", alone=True, timeout=60)
def cost(job: Job) -> str:
    table = Table()
    plain = added_ns(*paired_batches(job))
    table.row("recorder, in one process, ns added", plain, ".0f")
    table.row("--marks=32, likewise", added_ns(*paired_batches(job, "--marks=32")), ".0f", plain.median + 60)
    table.row("--timing=sampled, likewise", added_ns(*paired_batches(job, "--timing=sampled")), ".0f")

    modes = {"sampled": ["--timing=sampled"], "timing": ["--timing"]}
    rotation = Rotation(job, table, recorded(job, job.program(LAUNCH_LOOP), modes))
    # Direct launches come first and last, since they may stay slower once CUPTI has timed a graph.
    for work, count in (("runtime", 10 * BATCH), ("graph", 128 * BATCH), ("runtime", 10 * BATCH)):
        rotation.warm_up({work: count})
        times = rotation.measure(work, count)
        untraced = times.pop("untraced")
        by_nsys = ratio(times["nsys"], untraced).median if "nsys" in times and work == "graph" else None
        for mode, seconds in times.items():
            table.row(f"{work}, {mode}, ratio", ratio(seconds, untraced), ".3f", by_nsys if mode == "sampled" else None)
    rotation.stop()
    return table.verdict()


def sampled_totals(counts: dict[str, int], job: Job) -> str:
    """Against CUPTI's record of every kernel, in a process that takes turns with ours."""
    command = job.python("torch_turns.py", *counts)
    recording, counter = job.path("recording"), CuptiCounter(job)
    sampled = Worker(job, [*job.recorder(recording, "--timing=sampled"), *command])
    workers = [sampled, Worker(job, command, counter.env)]
    for _ in range(6):
        for work, count in counts.items():
            for worker in workers:
                worker.turn(work, count)
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.process.wait()

    ours: Counter[str] = Counter()
    for row in job.cudatrace("report", "--json", recording).said("kernels")[0]["kernels"]:
        ours[row["symbol"]] += row.get("total_ns", 0)
    theirs: Counter[str] = Counter()
    for kernel in counter.read().kernels:
        theirs[kernel.symbol] += kernel.duration_ns
    in_graphs = {launch["symbol"] for launch in job.read(recording, "--last", "100").launches if "graph" in launch}
    require(in_graphs or "replay" not in counts, "the last launches are not a graph's")

    def errors(symbols: set[str]) -> tuple[float, float, str]:
        whole = sum(theirs[symbol] for symbol in symbols)
        large = {symbol: ours[symbol] / theirs[symbol] - 1 for symbol in symbols if theirs[symbol] >= whole / 50}
        worst = max(large, key=lambda symbol: abs(large[symbol]))
        in_all = sum(ours[symbol] for symbol in symbols) / whole - 1
        each = " ".join(f"{error:+.1%}" for error in sorted(large.values()))
        words = f"{in_all:+.1%} in all; kernels with 2% of it: {each}; worst {brief(worst)}"
        return abs(in_all), abs(large[worst]), words

    error, _, of_direct = errors(theirs.keys() - in_graphs)
    _, graph_error, of_graphs = errors(in_graphs) if in_graphs else (0, 0, "none")
    facts = f"direct launches: {of_direct}\na graph's kernels: {of_graphs}"
    require(error <= DIRECT_TOLERANCE and graph_error <= GRAPH_TOLERANCE, facts)
    return facts


case("long-jobs/sampled-totals", alone=True, timeout=90)(partial(sampled_totals, {"training": 10, "replay": 500}))
# Its kernels take about 2 us, and the GPU is idle before most of them.
case("long-jobs/sampled-short-kernels", alone=True, timeout=90)(partial(sampled_totals, {"llama": 10}))


def shared_marks(name: str, job: Job) -> str:
    process, trace = job.record(job.program(FAULTS, name), "--marks=8", status=None)
    findings = ask(job, "why", trace.path, 1)[0]
    verdict = names(findings, culprit(process, trace), sure=False)
    require(findings[0]["count"] <= 8, f"{findings[0]['count']} candidates: {verdict}")
    return verdict


for fault in ("bad-pointer", "overrun", "repeated"):
    case(f"long-jobs/shared-marks-{fault}", timeout=60)(partial(shared_marks, fault))


def server(marks: str, job: Job) -> str:
    """The launch that is stuck came before hundreds of graphs."""
    recording = job.path("recording")
    process = job.start([*job.recorder(recording, "--keep=1M", marks), *job.program(SERVER)]).wait(None)
    size = sum(file.stat().st_size for file in recording.iterdir())
    require(process.said("stuck") and size < 2 << 20, process.complaint(f"left {size} bytes"))
    findings = ask(job, "why", recording, 1)[0]
    return f"{size} bytes; {names(findings, process.said('stuck')[0]['stuck'], sure=marks == '--marks')}"


# Alone, since a kernel that spins slows every other process on the GPU.
case("long-jobs/server", alone=True, timeout=15)(partial(server, "--marks"))
case("long-jobs/server-shared-marks", alone=True, timeout=15)(partial(server, "--marks=8"))


def healthy(words: list[str], job: Job) -> str:
    script = job.python(*words)
    _, trace = job.record(job.torchrun(Path(script[1])) if "nccl" in words[0] else script, *ALWAYS_ON)
    timed = Counter(launch.get("gpu_time_from") for launch in trace.launches)
    require(timed["events"] or timed["cupti"] or len(trace.launches) < 50, "no launch was timed")
    job.cudatrace("report", trace.path)
    clean = finds_nothing("why", *ask(job, "why", trace.path, 0))
    return f"{clean}; timed {dict(timed)}; {job.cudatrace('top', trace.path).stdout.splitlines()[0]}"


HEALTHY = {
    "pytorch": ["torch_train.py", "--steps", "20", "--batch-size", "8"],
    "reduce-overhead": ["torch_programs.py", "reduce-overhead"],
    "jax": ["jax_steps.py", "command-buffers"],
    "cupy": ["cupy_kernels.py"],
    "nccl": ["torch_nccl.py"],
}
for label, script_words in HEALTHY.items():
    case(f"long-jobs/healthy-{label}")(partial(healthy, script_words))


@case("long-jobs/profiler-later")
def profiler_later(job: Job) -> str:
    process, _ = job.record(job.python("torch_programs.py", "profiler"), "--timing=sampled")
    seen = process.said("profiled")[0]["profiled"]
    require(seen == 50, f"torch.profiler saw {seen} of 50 kernels")
    return "torch.profiler saw all 50 kernels"
