#!/usr/bin/env python3
"""How long `report` takes to read a launch, against how long the recorder took to write it."""

import time

from rig import CUDATRACE, SHIM, Rig, launches_in, run

LAUNCHES = 10_000_000
ROUNDS = 25


def main(rig: Rig) -> None:
    loop = rig.program("bench/launch_loop.c")
    writing, reading = [], []
    for _ in range(ROUNDS):
        trace = rig.fresh("trace")
        writing.append(float(run(loop, 1, LAUNCHES, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=trace)))
        start = time.perf_counter()
        run(CUDATRACE, "report", trace)
        reading.append((time.perf_counter() - start) * 1e9 / LAUNCHES)
    assert launches_in(trace) == LAUNCHES, "the report lacks launches"
    rig.judge_ratio("report's reading against the recorder's writing", reading, writing, "ns a launch", 1)


if __name__ == "__main__":
    Rig.main(main)
