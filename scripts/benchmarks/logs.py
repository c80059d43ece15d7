#!/usr/bin/env python3
"""What a live log adds to a launch, against a checked write of the same line."""

from pathlib import Path

from rig import SHIM, Rig, added, interleave, run

LAUNCHES = 200_000
ROUNDS = 11


def compare(rig: Rig, loop: Path, floor: Path, what: str, name: str) -> None:
    def logged() -> float:
        return float(run(loop, 1, LAUNCHES, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh(name)))

    logged()
    lines = [line for line in (rig.folder / name).read_text().splitlines(keepends=True) if "saxpy" in line]
    assert len(lines) == LAUNCHES, f"the log holds {len(lines)} launches"
    line = lines[LAUNCHES // 2]
    rounds = interleave(
        ROUNDS,
        untraced=lambda: float(run(loop, 1, LAUNCHES)),
        logged=logged,
        floor=lambda: float(run(loop, 1, LAUNCHES, LD_PRELOAD=floor, FLOOR_LINE=line, FLOOR_OUTPUT=rig.fresh(name))),
    )
    what = f"{what} against a checked write of its {len(line)} bytes"
    rig.judge_ratio(what, added(rounds, "logged"), added(rounds, "floor"), "ns added", 1.3)


def main(rig: Rig) -> None:
    loop, floor = rig.program("bench/launch_loop.c"), rig.library("bench/write_floor.c")
    compare(rig, loop, floor, "text", "trace.log")
    compare(rig, loop, floor, "JSON Lines", "trace.jsonl")


if __name__ == "__main__":
    Rig.main(main)
