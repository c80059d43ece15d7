#!/usr/bin/env python3
"""What --stacks adds to a recorded launch whose stack is as deep as eager PyTorch's, and is not new."""

import json
from pathlib import Path

from rig import CUDATRACE, PROGRAMS, REPO, SHIM, Rig, interleave, run

NATIVE_FRAMES = 60
PYTHON_FRAMES = 20
LAUNCHES = 200_000
ROUNDS = 9


def main(rig: Rig) -> None:
    python = Path(run(REPO / "scripts/toolchain", "cpython").strip()) / "3.12/bin/python"
    library = rig.library("stacks/timed.c")

    def record(stacks: int, launches: int = LAUNCHES) -> float:
        command = (python, PROGRAMS / "stacks/timed.py", library, NATIVE_FRAMES, PYTHON_FRAMES, launches)
        return float(run(*command, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh("trace"), CUDATRACE_STACKS=stacks))

    record(1, launches=1)
    records = [json.loads(line) for line in run(CUDATRACE, "show", "--json", rig.folder / "trace").splitlines()]
    stacks = {line["stack"]: line for line in records if line["type"] == "stack"}
    of_launches = [stacks[line["stack"]] for line in records if line["type"] == "launch"]
    depths = {(len(stack["native"]), len(stack["python"])) for stack in of_launches}
    assert depths == {(NATIVE_FRAMES, PYTHON_FRAMES)}, f"the launches' stacks have {depths} frames"

    rounds = interleave(ROUNDS, on=lambda: record(1), off=lambda: record(0))
    what = f"a capture of {NATIVE_FRAMES} native and {PYTHON_FRAMES} Python frames"
    rig.judge(what, [figures["on"] - figures["off"] for figures in rounds], "ns", 2000)


if __name__ == "__main__":
    Rig.main(main)
