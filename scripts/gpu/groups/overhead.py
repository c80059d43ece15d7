"""What tracing costs. Each figure is a median over interleaved rounds, with its quartiles."""

import statistics
import time
from collections.abc import Iterable, Mapping

from .. import Failure, require
from ..cases import case
from ..job import Job
from ..nsys import nsys, nsys_capture
from ..process import Command
from ..programs import Program
from ..turns import Worker

LAUNCH_LOOP = Program("launch-loop", ["cuda/launch_loop.cu"], ["-arch=sm_90", "-O2", "-ldl"])

# Two processes that run the same code differ by about as much as is being measured, so the modes
# with tight targets run in several and their mean is taken.
COPIES = 3
BATCH = 1000
TIME_SOURCES = {"timing": "cupti", "events": "events", "ops, stacks and timing": "cupti"}


class Figure:
    def __init__(self, samples: Iterable[float]) -> None:
        self.low, self.median, self.high = statistics.quantiles(samples, n=4, method="inclusive")

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def ratio(times: list[float], base: list[float]) -> Figure:
    return Figure(ours / other for ours, other in zip(times, base, strict=True))


def added_ns(times: list[float], base: list[float]) -> Figure:
    return Figure((ours - other) * 1e9 for ours, other in zip(times, base, strict=True))


class Table:
    """Every figure is reported, whichever of them miss their targets."""

    def __init__(self) -> None:
        self._lines = ["median [quartiles]"]
        self._missed = False

    def note(self, text: str) -> None:
        self._lines.append(text)

    def row(self, what: str, figure: Figure, spec: str, at_most: float | None = None) -> None:
        missed = at_most is not None and figure.median > at_most
        self._missed |= missed
        target = "" if at_most is None else f", at most {at_most:{spec}}: {'MISSED' if missed else 'met'}"
        self.note(f"{what}: {figure:{spec}}{target}")

    def lost(self, mode: str, failure: Failure) -> None:
        self._missed = True
        self.note(f"{mode}: NOT MEASURED: {failure}")

    def verdict(self) -> str:
        text = "\n".join(self._lines)
        require(not self._missed, text)
        return text


class Rotation:
    """One or more workers for each mode. A mode that breaks drops out, and the others go on."""

    def __init__(self, job: Job, table: Table, commands: Mapping[str, Command]) -> None:
        self._rounds = job.machine.rounds
        self._table = table
        self.modes = {
            mode: [Worker(job, command) for _ in range(COPIES if mode in ("untraced", "recorder", "ops") else 1)]
            for mode, command in commands.items()
        }

    def warm_up(self, counts: Mapping[str, int]) -> None:
        for workers in self.modes.values():
            for worker in workers:
                for work, count in counts.items():
                    worker.ask(work, count)
        for mode, workers in list(self.modes.items()):
            try:
                for worker in workers:
                    for _ in counts:
                        worker.seconds()
            except Failure as failure:
                self._drop(mode, failure)

    def measure(self, work: str, count: int) -> dict[str, list[float]]:
        """Each mode's seconds for a step, in each round."""
        times: dict[Worker, list[float]] = {worker: [] for workers in self.modes.values() for worker in workers}
        order = [
            (mode, workers[copy]) for copy in range(COPIES) for mode, workers in self.modes.items() if workers[copy:]
        ]
        for _ in range(self._rounds):
            for mode, worker in order:
                try:
                    if mode in self.modes:
                        times[worker].append(worker.turn(work, count))
                except Failure as failure:
                    self._drop(mode, failure)
            order.reverse()
        for mode in {"untraced", "recorder"} & self.modes.keys():
            medians = ", ".join(f"{statistics.median(times[worker]) * 1e6:.5g}" for worker in self.modes[mode])
            self._table.note(f"{work}, us a step in each {mode} process: {medians}")
        return {
            mode: [statistics.mean(copies) for copies in zip(*(times[worker] for worker in workers), strict=True)]
            for mode, workers in self.modes.items()
        }

    def _drop(self, mode: str, failure: Failure) -> None:
        require(mode != "untraced", str(failure))
        self._table.lost(mode, failure)
        for worker in self.modes.pop(mode):
            worker.process.kill()

    def stop(self) -> None:
        """Lets every worker end, so that none is still writing while the next case measures."""
        for workers in self.modes.values():
            for worker in workers:
                worker.stop()
        for mode, workers in list(self.modes.items()):
            try:
                for worker in workers:
                    worker.process.wait(None if mode == "nsys" else 0)
            except Failure as failure:
                self._drop(mode, failure)


def recorded(job: Job, command: Command, modes: Mapping[str, list[str]]) -> dict[str, Command]:
    """The command untraced, under nsys, and recorded with each mode's flags."""
    ours = {mode: [*job.recorder(job.scratch / mode, *flags), *command] for mode, flags in modes.items()}
    return {"untraced": command, **ours, "nsys": [*nsys(job), *command]}


def check_recordings(job: Job, table: Table, modes: Mapping[str, list[str]]) -> None:
    """A mode that did not do its work would look cheap."""
    for mode in modes:
        try:
            last = job.read(job.scratch / mode, "--last", "1").launches
            require(last and last[-1]["args"] is not None, "its recording has no launch with arguments")
            source = last[-1].get("gpu_time_from")
            require(source == TIME_SOURCES.get(mode), f"its GPU times come from {source}")
        except Failure as failure:
            table.lost(mode, failure)


def paired_batches(job: Job, *flags: str) -> tuple[list[float], list[float]]:
    """Hooked and unhooked batches in turn in one process, which is the only way to resolve 2%."""
    recording = job.scratch / job.path("paired").name
    worker = Worker(job, [*job.recorder(recording, *flags), *job.program(LAUNCH_LOOP)])
    worker.turn("hooked", BATCH)
    times: dict[str, list[float]] = {"hooked": [], "unhooked": []}
    for _ in range(job.machine.rounds * 4):
        # Means of several batches, so that the recorder's rare slow launches count.
        order = ["hooked", "unhooked", "unhooked", "hooked"] * 2
        for kind in order:
            worker.ask(kind, BATCH)
        taken = [(kind, worker.seconds() / BATCH) for kind in order]
        for kind, samples in times.items():
            samples.append(statistics.mean(seconds for which, seconds in taken if which == kind))
    worker.stop()
    worker.process.wait()
    last, made = job.read(recording, "--last", "1").launches[-1], (1 + 4 * len(times["hooked"])) * BATCH
    require(last["id"] == made and last["args"], f"{made} launches were hooked, and the last on record is {last}")
    return times["hooked"], times["unhooked"]


@case("overhead/launch-loop", alone=True, timeout=60)
def launch_loop(job: Job) -> str:
    table = Table()
    hooked, unhooked = paired_batches(job)
    table.row("cuLaunchKernel loop, unhooked, ns a launch", Figure(seconds * 1e9 for seconds in unhooked), ".0f")
    table.row("recorder, in one process, ratio", ratio(hooked, unhooked), ".3f", 1.02)

    modes = {"recorder": [], "timing": ["--timing"], "events": ["--timing=events"], "marks": ["--marks"]}
    rotation = Rotation(job, table, recorded(job, job.program(LAUNCH_LOOP), modes))
    rotation.warm_up({"runtime": BATCH})
    times = rotation.measure("runtime", 10 * BATCH)
    rotation.stop()
    check_recordings(job, table, modes)
    added = {mode: added_ns(times[mode], times["untraced"]) for mode in times if mode != "untraced"}
    by_nsys = added["nsys"].median if "nsys" in added else None
    table.row("recorder, in one process, ns added", added_ns(hooked, unhooked), ".0f", by_nsys and by_nsys / 20)
    for mode, figure in added.items():
        table.row(f"<<<>>> loop, {mode}, ns added", figure, ".0f", by_nsys if mode in ("timing", "marks") else None)
    return table.verdict()


@case("overhead/pytorch", alone=True, timeout=150)
def pytorch(job: Job) -> str:
    table = Table()
    counts = {"training": 5, "generation": 2, "replay": 100}
    command = job.python("torch_turns.py", *counts)
    modes = {"recorder": [], "stacks": ["--stacks"]}
    commands = recorded(job, command, modes)
    rotation = Rotation(job, table, commands | {"torch.profiler": job.python("torch_turns.py", "--profiler", *counts)})
    rotation.warm_up(counts)
    for work, count in counts.items():
        times = rotation.measure(work, count)
        untraced = times.pop("untraced")
        targets = {"recorder": 1.02, "stacks": 1.5 if work == "training" else None}
        for mode, seconds in times.items():
            table.row(f"{work}, {mode}, ratio", ratio(seconds, untraced), ".3f", targets.get(mode))
    rotation.stop()
    check_recordings(job, table, modes)
    return table.verdict()


@case("overhead/ops", alone=True, timeout=150)
def operators(job: Job) -> str:
    """On work that its launches bound, which shows the most."""
    table = Table()
    counts = {"llama": 3, "generation": 1}
    command, everything = job.python("torch_turns.py", *counts), "ops, stacks and timing"
    modes = {"ops": ["--ops"], "ops and stacks": ["--ops", "--stacks"], everything: ["--ops", "--stacks", "--timing"]}
    commands = recorded(job, command, modes)
    del commands["nsys"]
    profiler = job.python("torch_turns.py", "--profiler", "--with-stack", *counts)
    rotation = Rotation(job, table, commands | {"torch.profiler": profiler})
    rotation.warm_up(counts)
    for work, count in counts.items():
        times = rotation.measure(work, count)
        untraced = times.pop("untraced")
        ratios = {mode: ratio(seconds, untraced) for mode, seconds in times.items()}
        targets = {"ops": 1.15, everything: ratios["torch.profiler"].median if "torch.profiler" in ratios else None}
        for mode, figure in ratios.items():
            table.row(f"{work}, {mode}, ratio", figure, ".3f", targets.get(mode))
    rotation.stop()
    check_recordings(job, table, modes)
    return table.verdict()


@case("overhead/first-step", alone=True, timeout=90)
def first_step(job: Job) -> str:
    """From the start of the command to the end of PyTorch's first training step."""
    command = job.python("torch_first_step.py")
    commands = {"untraced": command, "recorder": [*job.recorder(job.scratch / "recording"), *command]}
    seconds: dict[str, list[float]] = {mode: [] for mode in commands}
    megabytes: dict[str, list[float]] = {mode: [] for mode in commands}
    order = list(commands)
    for _ in range(max(2, job.machine.rounds // 4)):
        for mode in order:
            start = time.monotonic()
            report = job.start(commands[mode]).wait().said("done")[0]
            seconds[mode].append(report["done"] - start)
            megabytes[mode].append(report["peak_bytes"] / 1e6)
        order.reverse()
    table = Table()
    table.row("untraced, s", Figure(seconds["untraced"]), ".2f")
    table.row("recorder, ratio", ratio(seconds["recorder"], seconds["untraced"]), ".3f", 1.03)
    more = Figure(ours - base for ours, base in zip(megabytes["recorder"], megabytes["untraced"], strict=True))
    table.row("recorder, MB more at the peak", more, ".0f", 50)
    return table.verdict()


@case("overhead/trace-size")
def trace_size(job: Job) -> str:
    command = job.python("torch_train.py", "--steps", "200", "--batch-size", "8")
    under_nsys = job.start([*nsys(job), *command])
    recording = job.scratch / "recording"
    job.start([*job.recorder(recording), *command]).wait()
    require(len(under_nsys.wait(None).said("result")) == 200, under_nsys.complaint("did not finish"))
    ours, capture = sum(file.stat().st_size for file in recording.rglob("*")), nsys_capture(job)
    launches = job.read(recording, "--last", "1").launches[-1]["id"]
    facts = f"{launches} launches of training: {ours} bytes, nsys's {capture.suffix} {capture.stat().st_size}"
    require(ours < capture.stat().st_size, facts)
    return facts
