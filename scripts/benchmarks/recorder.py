#!/usr/bin/env python3
"""What the recorder adds to a launch on a driver that does nothing, against the floor; and its bytes."""

from rig import SHIM, Rig, Word, added, interleave, launches_in, run, size_of

LAUNCHES = 10_000_000
ROUNDS = 25


def compare(rig: Rig, what: str, at_most: float, command: list[Word], floor_command: list[Word]) -> None:
    floor = rig.library("bench/store_floor.c")
    rounds = interleave(
        ROUNDS,
        untraced=lambda: float(run(*command)),
        recorded=lambda: float(run(*command, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh("trace"))),
        floor=lambda: float(run(*floor_command, LD_PRELOAD=floor)) - float(run(*floor_command)),
    )
    recorded = launches_in(rig.folder / "trace")
    assert recorded == LAUNCHES, f"the recording holds {recorded} launches"
    rig.judge_ratio(what, added(rounds, "recorded"), [figures["floor"] for figures in rounds], "ns added", at_most)
    fastest = {name: min(figures[name] for figures in rounds) for name in ("recorded", "untraced")}
    print(f"     between the fastest rounds: {fastest['recorded'] - fastest['untraced']:.1f} ns added")


def compare_nested(rig: Rig, plain: list[Word]) -> None:
    """Libraries that the shim hooks make their launches from inside a hooked call."""

    def cost(command: list[Word], trace: str) -> float:
        return float(run(*command, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=rig.fresh(trace))) - float(run(*command))

    rounds = interleave(ROUNDS, plain=lambda: cost(plain, "trace"), nested=lambda: cost([*plain, "nested"], "nested"))
    recorded = launches_in(rig.folder / "nested")
    assert recorded == LAUNCHES, f"the recording holds {recorded} launches"
    nested, warm = ([figures[name] for figures in rounds] for name in ("nested", "plain"))
    rig.judge_ratio("a launch inside another call against a plain one", nested, warm, "ns added", 1.5)


def main(rig: Rig) -> None:
    loop = rig.program("bench/launch_loop.c")
    one: list[Word] = [loop, 1, LAUNCHES]
    two: list[Word] = [loop, 2, LAUNCHES]
    compare(rig, "recorder against the floor, one thread", 3, one, one)
    rig.judge("trace size", [size_of(rig.folder / "trace") / LAUNCHES], "bytes a launch", 48)
    compare_nested(rig, one)
    compare(rig, "recorder against the floor, two threads", 6, two, two)
    compare(
        rig, "recorder against the floor, shared runtime", 6, [rig.on_runtime("bench/runtime_loop.cu"), LAUNCHES], one
    )


if __name__ == "__main__":
    Rig.main(main)
