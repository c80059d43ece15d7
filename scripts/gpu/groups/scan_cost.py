"""What `--scan` costs: a step beside PyTorch's anomaly mode, and its kernel beside a copy."""

from ..cases import case
from ..job import Job
from ..programs import Program
from .overhead import Figure, Rotation, Table, ratio

BANDWIDTH = Program("scan-bandwidth", ["scan/bandwidth.cu"], ["-arch=sm_90", "-cudart=shared", "-O2"])


@case("overhead/scan-kernel", alone=True)
def kernel(job: Job) -> str:
    table = Table()
    recorders = {"scan": job.recorder(job.scratch / "recording", "--scan=full"), "copy": []}
    rounds = {
        what: job.start([*words, *job.program(BANDWIDTH)]).wait().said("type") for what, words in recorders.items()
    }
    for name in ("half", "float", "double", "unknown"):
        speeds = {
            what: [2e-6 * it["bytes"] / it[f"{what}_ms"] for it in own if it["type"] == name]
            for what, own in rounds.items()
        }
        for what, own in speeds.items():
            table.row(f"{name}, {what}, GB/s", Figure(own), ".0f")
        table.row(f"{name}, the copy's speed over the scan's", ratio(speeds["copy"], speeds["scan"]), ".3f", 1 / 0.8)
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
