#!/usr/bin/env python3
"""`show` of a few of 10 million launches against `report`, as the recorder left them and once compacted."""

import resource
import statistics
import time
from functools import partial
from pathlib import Path

from rig import CUDATRACE, SHIM, Rig, Word, interleave, launches_in, run

LAUNCHES = 10_000_000
ROUNDS = 9


def processor_ms() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (used.ru_utime + used.ru_stime) * 1e3


def against_report(rig: Rig, form: str, trace: Path) -> None:
    assert launches_in(trace) == LAUNCHES, "the report lacks launches"
    early = run(CUDATRACE, "show", trace, "--id", 100).split()[1].lstrip("+")
    parts: dict[str, Word] = {"--id": LAUNCHES // 2, "--last": 20, "--until": early}
    busy: dict[str, list[float]] = {}

    def milliseconds(name: str, *command: Word) -> float:
        start, used = time.perf_counter(), processor_ms()
        assert run(CUDATRACE, *command), f"{name} printed nothing"
        busy.setdefault(name, []).append(processor_ms() - used)
        return (time.perf_counter() - start) * 1e3

    trials = {flag: partial(milliseconds, flag, "show", trace, flag, value) for flag, value in parts.items()}
    rounds = interleave(ROUNDS, report=partial(milliseconds, "report", "report", trace), **trials)
    for flag in parts:
        # It reads on several cores, so its processor time is told too.
        share = statistics.median(busy[flag]) / statistics.median(busy["report"])
        what = f"show {flag}, {form}, against report ({share:.3f} of its processor time)"
        rig.judge_ratio(what, [it[flag] for it in rounds], [it["report"] for it in rounds], "ms", 0.2)


def main(rig: Rig) -> None:
    loop = rig.program("bench/launch_loop.c")
    run(loop, 1, LAUNCHES, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh("trace"))
    against_report(rig, "raw", rig.folder / "trace")
    run(CUDATRACE, "record", "-o", rig.fresh("trace"), loop, 1, LAUNCHES)
    against_report(rig, "compacted", rig.folder / "trace")


if __name__ == "__main__":
    Rig.main(main)
