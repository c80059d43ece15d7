#!/usr/bin/env python3
"""What the preload adds to a program that never uses CUDA, against an empty preload."""

import os
import sys
import time
from pathlib import Path

from rig import SHIM, Rig, interleave, run

ROUNDS = 400


def start_python(preload: Path) -> float:
    """Microseconds, spawned directly so that little but the start-up is timed."""
    environment = os.environ | {"LD_PRELOAD": str(preload)}
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(sys.executable, [sys.executable, "-c", "pass"], environment), 0)
    assert status == 0, f"Python ended with status {status}"
    return (time.perf_counter() - start) * 1e6


def main(rig: Rig) -> None:
    empty = rig.folder / "empty.so"
    run("cc", "-shared", "-x", "c", os.devnull, "-o", empty)
    rounds = interleave(ROUNDS, shim=lambda: start_python(SHIM), empty=lambda: start_python(empty))
    shim, base = ([figures[name] for figures in rounds] for name in ("shim", "empty"))
    rig.judge_ratio("python3 -c pass against an empty preload", shim, base, "us", 1.03)


if __name__ == "__main__":
    Rig.main(main)
