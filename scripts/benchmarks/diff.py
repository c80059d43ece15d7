#!/usr/bin/env python3
"""`diff` on a million launches against `report`, its memory on ten million, and `diff --ranks` as jobs grow."""

import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rig import CUDATRACE, SHIM, Rig, Word, interleave, run

LAUNCHES = 1_000_000
EDITS = 1000
LONG, SHORTER = 10_000_000, 2_500_000
LONG_ROUNDS = 3
ROUNDS = 9
RANKS = 256
RANK_STEPS = 5000


@dataclass(frozen=True)
class Cost:
    ms: float
    output: str


def cost(status: int, *args: Word) -> Cost:
    start = time.perf_counter()
    done = subprocess.run([CUDATRACE, *map(str, args)], capture_output=True, text=True, check=False)
    if done.returncode != status:
        sys.exit(f"cudatrace {args[0]} ended with {done.returncode}, not {status}:\n{done.stdout}{done.stderr}")
    return Cost((time.perf_counter() - start) * 1e3, done.stdout)


def peak_mib(*args: Word) -> float:
    """Sampled while it runs: the peak that `wait4` gives is never below this script's own."""
    child = subprocess.Popen([CUDATRACE, *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while child.poll() is None:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
            peak = int(found[1])
        time.sleep(0.001)
    return peak / 1024


def milliseconds(status: int, *args: Word) -> float:
    return cost(status, *args).ms


def against_report(rig: Rig, what: str, a: Path, b: Path) -> None:
    rounds = interleave(
        ROUNDS, diff=partial(milliseconds, 1, "diff", a, b), report=partial(milliseconds, 0, "report", a)
    )
    rig.judge_ratio(f"{what}, against report", [it["diff"] for it in rounds], [it["report"] for it in rounds], "ms", 10)


def record(trace: Path, program: Path, *args: Word) -> str:
    return run(program, *args, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=trace)


def planted_pair(rig: Rig, program: Path, launches: int, period: int) -> tuple[Path, Path]:
    """Records a run without edits and one with them, and holds what `diff` finds against those."""
    a, b = (rig.fresh(f"{side}-{launches}") for side in "ab")
    record(a, program, launches, period, 0)
    planted = {tuple(json.loads(line).values()) for line in record(b, program, launches, period, EDITS).splitlines()}
    changes = json.loads(cost(1, "diff", "--json", a, b).output)["changes"]
    found = {(it["kind"], it["name"], at["a"], at["b"]) for it in changes for at in it["launches"]}
    unlisted = sum(it["count"] - len(it["launches"]) for it in changes)
    what = f"{len(planted)} edits among {launches:,} launches in steps of {period}, missed or invented"
    rig.judge(what, [len(planted ^ found) + unlisted], "edits", 0)
    return a, b


def two_runs(rig: Rig, program: Path) -> None:
    for period in (15, 700, LAUNCHES):
        a, b = planted_pair(rig, program, LAUNCHES, period)
        against_report(rig, f"{EDITS} edits in steps of {period}", a, b)

    for what, prefix in (("other kernels", "other"), ("the same kernels in another order", "op")):
        record(rig.fresh(b.name), program, LAUNCHES, LAUNCHES, 0, 1, prefix)
        answer = cost(1, "diff", a, b)
        rig.judge(f"unrelated, {what}", [len(answer.output.splitlines())], "lines", 4)
        against_report(rig, f"unrelated, {what}", a, b)


def long_runs(rig: Rig, program: Path) -> None:
    def peak_mb(a: Path, b: Path) -> float:
        return peak_mib("diff", a, b) * 2**20 / 1e6

    shorter, (a, b) = (planted_pair(rig, program, launches, 700) for launches in (SHORTER, LONG))
    rounds = interleave(LONG_ROUNDS, shorter=partial(peak_mb, *shorter), long=partial(peak_mb, a, b))
    long, short = ([it[name] for it in rounds] for name in ("long", "shorter"))
    rig.judge(f"memory for {LONG:,} launches", long, "MB", 300)
    rig.judge_ratio("that against a quarter as many", long, short, "MB", 1.2)
    record(rig.fresh(b.name), program, LONG, LONG, 0, 1)
    rig.judge("memory for as many in another order", [peak_mb(a, b)], "MB", 300)


def many_ranks(rig: Rig) -> None:
    program = rig.program("diff/rank.c")

    def job(ranks: int, steps: int) -> Path:
        """Its last rank stops a step early."""
        folder = rig.fresh(f"job-{ranks}-{steps}")
        for rank in range(ranks):
            run(program, steps - (rank == ranks - 1), RANK=rank, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=folder)
        return folder

    jobs = {"few": job(RANKS // 4, RANK_STEPS), "many": job(RANKS, RANK_STEPS)}
    rounds = interleave(ROUNDS, **{name: partial(milliseconds, 1, "diff", "--ranks", it) for name, it in jobs.items()})
    many, few = ([it[name] for it in rounds] for name in ("many", "few"))
    rig.judge_ratio(f"{RANKS} ranks against a quarter as many", many, few, "ms", 4.4)

    longer = job(RANKS, 10 * RANK_STEPS)
    assert f"rank {RANKS - 1} left" in cost(1, "diff", "--ranks", longer).output, "the odd rank was not named"
    short, long = (peak_mib("diff", "--ranks", it) for it in (jobs["many"], longer))
    rig.judge_ratio("memory on traces ten times as long", [long], [short], "MiB", 1.1)


def main(rig: Rig) -> None:
    many_ranks(rig)
    planted = rig.program("diff/planted.c")
    two_runs(rig, planted)
    long_runs(rig, planted)


if __name__ == "__main__":
    Rig.main(main)
