"""`diff` is silent on reruns and rebuilds, brief on real changes, and finds the rank that left the others.

Each case makes all its recordings before it judges any, so that they are kept whatever `diff` says.
"""

import contextlib
import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .. import TEST_PROGRAMS, all_of, require
from ..cases import case
from ..job import Job
from ..process import Command, Json

SCREEN_LINES = 24
TIMED_SCREEN_LINES = 32
RANKS = 4
STRAY = 2
VARIANTS = {"base": [], "again": [], "bf16": ["--precision", "bf16"], "batch": ["--batch-size", "16"]}


def record_all(job: Job, commands: dict[str, Command], *flags: str) -> None:
    """Records each command, side by side, into the folder named by its key."""
    started = [job.start([*job.recorder(job.folder / name, *flags), *command]) for name, command in commands.items()]
    for process in started:
        process.wait()


def diff(job: Job, *args: str, status: int) -> tuple[str, Json]:
    text = job.cudatrace("diff", *args, status=None)
    answer = job.cudatrace("diff", "--json", *args, status=None)
    require(text.status == status, f"`{text.command}` ended with {text.status}:\n{text.stdout}{text.stderr}")
    return text.stdout, json.loads(answer.stdout)


def same(job: Job, a: str, b: str) -> str:
    text, answer = diff(job, a, b, status=0)
    require(not answer["changes"] and not answer["environment"], text)
    return f"{a} and {b}: {answer['summary']['same']} launches, no change"


def explained(job: Job, variant: str, clue: str, most_lines: int) -> str:
    text, answer = diff(job, "base", variant, status=1)
    lines = len(text.splitlines())
    require(answer["aligned"] and clue in text, f"nothing says {clue}:\n{text}")
    require(lines <= most_lines, f"{lines} lines:\n{text}")
    return f"{variant}: {len(answer['changes'])} changes in {lines} lines"


def time_adds_up(job: Job) -> str:
    text, answer = diff(job, "base", "batch", status=1)
    require(answer["time"], f"no times:\n{text}")
    a, b = answer["time"]["a"], answer["time"]["b"]
    for side in (a, b):
        parts = sum(side[f"{part}_ns"] for part in ("kernels", "loads", "waits", "host_gaps"))
        require(parts == side["elapsed_ns"], f"the parts do not add up: {side}")
    return f"kernels took {a['kernels_ns']} ns, and {b['kernels_ns']} ns with half the batch"


def training(timed: bool, job: Job) -> str:
    commands = {name: job.python("torch_train.py", *flags) for name, flags in VARIANTS.items()}
    record_all(job, commands, *(["--timing"] if timed else []))
    most_lines = TIMED_SCREEN_LINES if timed else SCREEN_LINES
    return all_of(
        lambda: same(job, "base", "again"),
        lambda: explained(job, "bf16", "BFloat16", most_lines),
        lambda: explained(job, "batch", "x0.5", most_lines),
        lambda: time_adds_up(job) if timed else None,
    )


case("diff/training")(partial(training, False))
case("diff/training-timed")(partial(training, True))


@case("diff/rebuild")
def rebuild(job: Job) -> str:
    def build(name: str) -> Path:
        folder = shutil.copytree(TEST_PROGRAMS / "cuda", job.scratch / name)
        sources = [folder / "separate.cu", folder / "separate_other.cu"]
        job.start([job.machine.tool("nvcc"), "-arch=sm_90", "-rdc=true", *sources, "-o", folder / "app"]).wait()
        return folder / "app"

    with ThreadPoolExecutor() as pool:
        here, elsewhere = pool.map(build, ["here", "elsewhere"])
    record_all(job, {"here": [here], "elsewhere": [elsewhere]})
    symbols = [[launch["symbol"] for launch in job.read(job.folder / name).launches] for name in ("here", "elsewhere")]
    require(symbols[0] != symbols[1], "the builds have the same symbols, so this proves nothing")
    return same(job, "here", "elsewhere")


def torchrun(job: Job, *args: str) -> Command:
    script = TEST_PROGRAMS / "python/torch_ranks.py"
    return [*job.recorder(job.folder / "ranks"), *job.torchrun(script, *args, ranks=RANKS)]


@case("diff/ranks-healthy")
def ranks_healthy(job: Job) -> str:
    job.start(torchrun(job)).wait()
    text, answer = diff(job, "--ranks", "ranks", status=0)
    require([group["ranks"] for group in answer["groups"]] == [list(range(RANKS))], text)
    return f"{RANKS} ranks with the same {answer['groups'][0]['launches']} launches"


@case("diff/ranks-stray")
def ranks_stray(job: Job) -> str:
    launcher = job.start(torchrun(job, f"--stray={STRAY}"))
    try:
        while len(launcher.said("stuck")) < RANKS:
            require(launcher.status is None and time.monotonic() < job.deadline, launcher.complaint("never got stuck"))
            time.sleep(0.1)
        time.sleep(0.3)
        live = job.cudatrace("diff", "--ranks", "ranks", status=None)
    finally:
        # torchrun gives each worker a session of its own, out of reach of the case's clean-up.
        for line in launcher.said("stuck"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(line["stuck"], signal.SIGKILL)
    launcher.wait(None)
    text, answer = diff(job, "--ranks", "ranks", status=1)
    others = [rank for rank in range(RANKS) if rank != STRAY]
    require([group["ranks"] for group in answer["groups"]] == [others, [STRAY]], text)
    waiting, stray = answer["groups"]
    require("erfinv" in stray["divergence"]["launch"]["name"], text)
    require(all("Synchronize" in (state["call"] or "") for state in waiting["states"]), text)
    require(live.status == 1 and "Synchronize" in live.stdout, f"while it ran:\n{live.stdout}{live.stderr}")
    return f"rank {STRAY} left at launch {stray['divergence']['launch']['id']}; the others wait in a synchronize"
