#!/usr/bin/env python3
"""`diff` on a million launches against `report`, and `diff --ranks` as ranks and their traces grow."""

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


def two_runs(rig: Rig) -> None:
    program = rig.program("diff/planted.c")
    a, b = rig.folder / "a", rig.folder / "b"

    def record(trace: Path, *args: Word) -> str:
        return run(program, LAUNCHES, *args, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh(trace.name))

    for period in (15, 700, LAUNCHES):
        record(a, period, 0)
        planted = {tuple(json.loads(line).values()) for line in record(b, period, EDITS).splitlines()}
        changes = json.loads(cost(1, "diff", "--json", a, b).output)["changes"]
        found = {(it["kind"], it["name"], at["a"], at["b"]) for it in changes for at in it["launches"]}
        unlisted = sum(it["count"] - len(it["launches"]) for it in changes)
        what = f"{len(planted)} edits in steps of {period}"
        rig.judge(f"{what}, missed or invented", [len(planted ^ found) + unlisted], "edits", 0)
        against_report(rig, what, a, b)

    for what, prefix in (("other kernels", "other"), ("the same kernels in another order", "op")):
        record(b, LAUNCHES, 0, 1, prefix)
        answer = cost(1, "diff", a, b)
        rig.judge(f"unrelated, {what}", [len(answer.output.splitlines())], "lines", 4)
        against_report(rig, f"unrelated, {what}", a, b)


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
    two_runs(rig)


if __name__ == "__main__":
    Rig.main(main)
