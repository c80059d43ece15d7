#!/usr/bin/env python3
"""The cache lines and pages that the shim adds to a framework's launch, and its cost once they have left the caches.

Counting takes valgrind.
"""

import shutil
import statistics
import sys
from collections import Counter
from pathlib import Path

from rig import SHIM, Rig, Word, added, interleave, run

LINE, PAGE = 64, 4096
# More than a core's own caches and its TLB hold.
OWN_BYTES = 16 << 20


def accesses(rig: Rig, program: Path, **variables: Word) -> list[tuple[str, int, int]]:
    """Whether each of the last launch's is to code or data, its address and its length."""
    log = rig.fresh("accesses")
    said = run("valgrind", "--tool=lackey", "--trace-mem=yes", f"--log-file={log}", program, 50, 0, **variables)
    edge, found = f" S {int(said.split()[1], 16):08x},", []
    with log.open() as lines:
        next(line for line in lines if line.startswith(edge))
        for line in lines:
            if line.startswith(edge):
                break
            address, length = line[3:].split(",")
            found.append(("code" if line[0] == "I" else "data", int(address, 16), int(length)))
    return found


def touched(all_accesses: list[tuple[str, int, int]]) -> Counter[str]:
    counts = Counter(instructions=sum(kind == "code" for kind, _, _ in all_accesses))
    for unit, size in (("lines", LINE), ("pages", PAGE)):
        places = {(kind, at // size) for kind, start, length in all_accesses for at in (start, start + length - 1)}
        counts.update(f"{unit} of {kind}" for kind, _ in places)
    return counts


def main(rig: Rig) -> None:
    if not shutil.which("valgrind"):
        sys.exit("footprint: valgrind is not on PATH; install it with your package manager")
    program = rig.on_runtime("bench/cold_loop.cu")
    counts = touched(accesses(rig, program, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh("trace")))
    counts.subtract(touched(accesses(rig, program)))
    print("     a launch through both layers adds " + ", ".join(f"{counts[what]} {what}" for what in sorted(counts)))

    def cost(**variables: Word) -> float:
        return float(run(program, 1500, OWN_BYTES, **variables).split()[0])

    rounds = interleave(9, untraced=cost, recorded=lambda: cost(LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh("trace")))
    low, median, high = statistics.quantiles(added(rounds, "recorded"))
    print(f"     with cold caches it adds {median:.0f} ns (quartiles {low:.0f} to {high:.0f})")


if __name__ == "__main__":
    Rig.main(main)
