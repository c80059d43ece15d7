#!/usr/bin/env python3
"""`report` on timed traces of up to 10 million launches: its memory, its growth in time, and its page's size."""

import os
import subprocess
from functools import partial
from pathlib import Path

from rig import CUDATRACE, REPO, TARGET, Rig, Word, interleave, launches_in, run

FEW, MANY = 2_500_000, 10_000_000
ROUNDS = 5


def usage(*arguments: Word) -> tuple[float, float]:
    """The processor time in ns, and the peak memory in MB, of one report."""
    child = subprocess.Popen([CUDATRACE, "report", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    assert status == 0, "the report failed"
    return (used.ru_utime + used.ru_stime) * 1e9, used.ru_maxrss * 1024 / 1e6


def benchmark(rig: Rig) -> None:
    example = "synthetic_training"
    run("cargo", "build", "--release", "--locked", "--manifest-path", REPO / "Cargo.toml", "--example", example)

    def trace(launches: int) -> Path:
        folder = rig.folder / str(launches)
        if not folder.exists():
            run(TARGET / "release/examples" / example, folder, launches)
            assert launches_in(folder) == launches, "the report lacks launches"
        return folder

    def ns_a_launch(launches: int) -> float:
        return usage(trace(launches))[0] / launches

    rounds = interleave(ROUNDS, few=partial(ns_a_launch, FEW), many=partial(ns_a_launch, MANY))
    few, many = ([figures[size] for figures in rounds] for size in ("few", "many"))
    rig.judge_ratio("time a launch, at 10 million against 2.5 million", many, few, "ns", 1.15)
    for key in ("kernel", "shape"):
        rig.judge(f"memory for 10 million launches, by {key}", [usage(trace(MANY), "--by", key)[1]], "MB", 200)
    for launches in (1_000_000, MANY):
        page = rig.fresh("report.html")
        run(CUDATRACE, "report", trace(launches), "--html", page)
        rig.judge(f"page for {launches:,} launches", [page.stat().st_size / 1e6], "MB", 20)


if __name__ == "__main__":
    Rig.main(benchmark)
