#!/usr/bin/env python3
"""Disk and memory under `--keep`, over 100 million launches, and as a job makes and ends things."""

import json
import subprocess
import time

from rig import CUDATRACE, SHIM, Rig, Word, run, size_of

MIB = 1 << 20
KEEP = 4 * MIB


def measure(rig: Rig, what: str, launches: int, *command: Word) -> float:
    """Judges the memory, and returns the MiB of disk beyond the size that was asked for."""
    trace, memory = rig.fresh("trace"), rig.fresh("memory")
    shim = {"LD_PRELOAD": SHIM, "NVTX_INJECTION64_PATH": SHIM}
    run(*command, **shim, CUDATRACE_OUTPUT=trace, CUDATRACE_KEEP=KEEP, MEMORY_LOG=memory)
    lines = map(json.loads, run(CUDATRACE, "show", "--json", "--last", 2, trace).splitlines())
    newest = [line for line in lines if line["type"] == "launch"]
    assert newest[0]["symbol"] and newest[-1]["id"] == launches, f"the newest launches are {newest}"

    early, late = map(int, memory.read_text().split())
    rig.judge(f"{what}, memory growth", [(late - early) / 1024], "MiB", 1, f"{late} KiB resident")
    return (size_of(trace) - KEEP) / MIB


def main(rig: Rig) -> None:
    stress, reload = rig.program("hazards/stress.c"), rig.program("hazards/reload.c")
    for threads in (1, 8):
        what = f"100 million launches on {threads} thread(s)"
        beyond = measure(rig, what, 100_000_000, stress, threads, 100_000_000 // threads)
        rig.judge(f"{what}, disk beyond --keep", [beyond], "MiB", 1, "the dictionary included")
    # The program ends with one launch more, of a dead handle.
    beyond = measure(rig, "100,000 loads and unloads", 100_001, reload, "module", 100_000)
    rig.judge("100,000 loads and unloads, disk beyond --keep", [beyond], "MiB", 1)
    churn = rig.program("hazards/churn.c")
    # Its lasting graph and kernel take ten ids.
    for kind, cycles, ids in (
        ("graphs", 100_000, 51),
        ("streams", 10**6, 1),
        ("threads", 20_000, 1),  # The stand-in driver has a limited number of handles.
        ("ranges", 10**6, 1),
    ):
        what = f"{cycles:,} {kind}"
        rig.judge(f"{what}, disk beyond --keep", [measure(rig, what, cycles * ids + 10, churn, kind, cycles)], "MiB", 1)
        start = time.monotonic()
        subprocess.run([CUDATRACE, "why", rig.folder / "trace"], capture_output=True, check=False)
        print(f"     why takes {time.monotonic() - start:.2f} s")


if __name__ == "__main__":
    Rig.main(main)
