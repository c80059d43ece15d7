"""What `--scan` costs: a step beside PyTorch's anomaly mode, and its kernel beside a copy."""

from ..cases import case
from ..job import Job
from ..programs import Program
from .overhead import Figure, Rotation, Table, ratio

BANDWIDTH = Program("scan-bandwidth", ["scan/bandwidth.cu"], ["-arch=sm_90", "-O2"])


@case("overhead/scan-kernel", alone=True)
def kernel(job: Job) -> str:
    table = Table()
    rounds = job.start([*job.recorder(job.scratch / "recording", "--scan=full"), *job.program(BANDWIDTH)]).wait()
    for name in ("half", "float", "double", "unknown"):
        own = [it for it in rounds.said("type") if it["type"] == name]
        for what in ("scan", "copy"):
            table.row(f"{name}, {what}, GB/s", Figure(2e-6 * it["bytes"] / it[f"{what}_ms"] for it in own), ".0f")
        times = ratio([it["scan_ms"] for it in own], [it["copy_ms"] for it in own])
        table.row(f"{name}, the scan's time over the copy's", times, ".3f", 1 / 0.8)
    return table.verdict()


@case("overhead/scan", alone=True)
def steps(job: Job) -> str:
    table = Table()
    counts = {"training": 2, "large-training": 1, "llama": 2, "large-llama": 1, "replay": 20}
    command = job.python("torch_turns.py", *counts)
    modes = {"scan": ["--scan"], "scan=full": ["--scan=full"], "ops and stacks": ["--ops", "--stacks"]}
    commands = {mode: [*job.recorder(job.scratch / mode, *flags), *command] for mode, flags in modes.items()}
    anomaly = job.python("torch_turns.py", "--anomaly", *counts)
    rotation = Rotation(job, table, {"untraced": command, **commands, "anomaly mode": anomaly})
    rotation.warm_up(counts)
    for work, count in counts.items():
        times = rotation.measure(work, count)
        untraced = times.pop("untraced")
        for mode, seconds in times.items():
            target = 1.4 if mode == "scan" and work != "replay" else None
            table.row(f"{work}, {mode}, ratio", ratio(seconds, untraced), ".2f", target)
    rotation.stop()
    return table.verdict()
