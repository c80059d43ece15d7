#!/usr/bin/env python3
"""What a hooked call to NCCL adds, and `why` on its collectives as ranks and their traces grow."""

import statistics
from functools import partial
from pathlib import Path

from diff import cost, milliseconds, peak_mib
from rig import REPO, SHIM, Rig, Word, added, interleave, run

CALLS = 1_000_000
ROUNDS = 15
RANKS = 1024
STEPS = 1500
ODD_RANK = 77


def hooked_calls(rig: Rig, *with_nccl: Word) -> None:
    program = rig.program("bench/collective_loop.c", *with_nccl)

    def nanoseconds(kind: str, *, is_traced: bool) -> float:
        tracing = {"LD_PRELOAD": SHIM, "CUDATRACE_OUTPUT": rig.fresh("trace")} if is_traced else {}
        return float(run(program, CALLS, kind, **tracing))

    def cost_of(kind: str) -> list[float]:
        traced, untraced = (partial(nanoseconds, kind, is_traced=it) for it in (True, False))
        return added(interleave(ROUNDS, traced=traced, untraced=untraced), "traced")

    with_launch = f"{statistics.median(cost_of('launch')):.0f} ns with its launch"
    rig.judge("a collective", cost_of("plain"), "ns added", 300, with_launch)
    rig.judge("a send in a group of sixteen", cost_of("grouped"), "ns added", 300)


def matching(rig: Rig, *with_nccl: Word) -> None:
    program = rig.program("collectives/rank.c", *with_nccl)

    def job(ranks: int, steps: int, **variables: Word) -> Path:
        """Each step uses a row of eight, a column and the world. Near the end, one rank passes another count."""
        folder = rig.fresh(f"job-{ranks}-{steps}")
        for rank in range(ranks):
            step = f"repeat {1 + rank % 7}; kernel work; done; on 2; reduce_scatter 4; on 0; all_reduce 2; on 1"
            odd = f"{step}; all_gather {9 if rank == ODD_RANK else 8}"
            script = f"init; split div 8; on 0; split mod 8; repeat {steps}; {step}; all_gather 8; sync; done; {odd}"
            run(program, script, RANK=rank, WORLD_SIZE=ranks, LD_PRELOAD=SHIM, CUDATRACE_OUTPUT=folder, **variables)
        assert f"rank {ODD_RANK} disagrees" in cost(1, "why", folder).output, "the odd rank was not named"
        return folder

    jobs = {name: job(ranks, STEPS, CUDATRACE_KEEP="256K") for name, ranks in (("few", RANKS // 4), ("many", RANKS))}
    rounds = interleave(5, **{name: partial(milliseconds, 1, "why", it) for name, it in jobs.items()})
    many, few = ([it[name] for it in rounds] for name in ("many", "few"))
    rig.judge_ratio(f"{RANKS} ranks under --keep against a quarter as many", many, few, "ms", 4.4)
    print(f"     memory for {RANKS} ranks: {peak_mib('why', jobs['many']):.1f} MiB")

    short, long = (peak_mib("why", job(RANKS // 8, steps)) for steps in (STEPS, 10 * STEPS))
    rig.judge_ratio("memory on traces ten times as long", [long], [short], "MiB", 1.1)


def main(rig: Rig) -> None:
    header: list[Word] = ["-isystem", Path(run(REPO / "scripts/toolchain", "nccl").strip()) / "include"]
    nccl = rig.library("stand-in/nccl.c", *header, name="libnccl.so.2")
    hooked_calls(rig, *header, nccl)
    matching(rig, *header, nccl)


if __name__ == "__main__":
    Rig.main(main)
