#!/usr/bin/env python3
"""Disk and memory under `--keep`, over 100 million launches and over 100,000 loads and unloads."""

import json

from rig import CUDATRACE, SHIM, Rig, Word, run, size_of

MIB = 1 << 20
KEEP = 4 * MIB


def measure(rig: Rig, what: str, launches: int, *command: Word) -> float:
    """Judges the memory, and returns the MiB of disk beyond the size that was asked for."""
    trace, memory = rig.fresh("trace"), rig.fresh("memory")
    run(*command, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=trace, CUDATRACE_KEEP=KEEP, MEMORY_LOG=memory)
    lines = map(json.loads, run(CUDATRACE, "show", "--json", "--last", 2, trace).splitlines())
    newest = [line for line in lines if line["type"] == "launch"]
    assert newest[0]["symbol"] and newest[-1]["id"] == launches, f"the newest launches are {newest}"

    early, late = map(int, memory.read_text().split())
    rig.judge(f"{what}, memory growth after the first tenth", [(late - early) / 1024], "MiB", 1, f"{late} KiB resident")
    return (size_of(trace) - KEEP) / MIB


def main(rig: Rig) -> None:
    stress, reload = rig.program("hazards/stress.c"), rig.program("hazards/reload.c")
    for threads in (1, 8):
        what = f"100 million launches on {threads} thread(s)"
        beyond = measure(rig, what, 100_000_000, stress, threads, 100_000_000 // threads)
        rig.judge(f"{what}, disk beyond --keep", [beyond], "MiB", 1, "the dictionary included")
    # The program ends with one launch more, of a dead handle.
    beyond = measure(rig, "100,000 loads and unloads", 100_001, reload, "module", 100_000)
    print(f"     the dictionary, which is never evicted, took them {beyond:.1f} MiB beyond --keep")


if __name__ == "__main__":
    Rig.main(main)
