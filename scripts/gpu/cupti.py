"""The CUPTI counter of test-programs/cupti/, and holding a trace against it."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from . import all_of, require
from .job import Job
from .machine import CUPTI
from .process import Command, Process
from .programs import Program
from .trace import Trace, brief

COUNTER = Program(
    "libcounter.so", ["cupti/counter.cpp"], ["-shared", "-Xcompiler=-fPIC", "-cudart=none", f"-Xlinker=-l:{CUPTI}"]
)
# The driver may run a graph's copy and memset nodes as kernels of its own, which no program launched.
DRIVERS_OWN = re.compile(r"mem(cpy|set)\d+\w*")
OWN_READER_SHARE = 0.99

Dim3 = tuple[int, ...]
Layout = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Kernel:
    symbol: str
    grid: Dim3
    block: Dim3
    start_ns: int
    duration_ns: int
    in_graph: bool


@dataclass
class Counted:
    kernels: list[Kernel] = field(default_factory=list)
    # Each symbol's (offset, size) pairs. Kernels of two images can share a symbol.
    layouts: defaultdict[str, set[Layout]] = field(default_factory=lambda: defaultdict(set))
    drivers_own: int = 0


class CuptiCounter:
    """Counts the kernels of the processes that are given `env`."""

    def __init__(self, job: Job, *, layouts: bool = False) -> None:
        require(job.machine.cupti(), f"{CUPTI} was not found; name it in CUPTI_LIBRARY")
        self._folder = job.path("cupti")
        self._folder.mkdir()
        self.env = {"CUDA_INJECTION64_PATH": str(job.machine.program(COUNTER)), "COUNTER_OUTPUT": str(self._folder)}
        if layouts:
            self.env["COUNTER_LAYOUTS"] = "1"

    def read(self) -> Counted:
        counted = Counted()
        for file in self._folder.iterdir():
            for kind, *fields in (line.split("\t") for line in file.read_text().splitlines()):
                require(kind != "error", f"the counter failed: {fields}")
                if kind == "layout":
                    pairs = tuple(numbers(pair, ":") for pair in fields[1].split(",") if pair)
                    counted.layouts[fields[0]].add(pairs)
                elif kind == "kernel":
                    symbol, grid, block, start, end, graph = fields
                    took = int(end) - int(start)
                    kernel = Kernel(symbol, numbers(grid), numbers(block), int(start), took, graph != "0")
                    if kernel.in_graph and DRIVERS_OWN.fullmatch(symbol):
                        counted.drivers_own += 1
                    else:
                        counted.kernels.append(kernel)
        require(counted.kernels, f"the counter saw no kernel, in {len(list(self._folder.iterdir()))} processes")
        return counted


def numbers(text: str, separator: str = ",") -> tuple[int, ...]:
    return tuple(map(int, text.split(separator)))


def same_launches(trace: Trace, counted: Counted) -> str:
    """By symbol, grid, block and whether a graph ran it, with none missing or doubled."""
    ours = Counter((it["symbol"], tuple(it["grid"]), tuple(it["block"]), "graph" in it) for it in trace.launches)
    theirs = Counter((it.symbol, it.grid, it.block, it.in_graph) for it in counted.kernels)
    differences = [
        f"{what} {surplus.total()}: "
        + "; ".join(
            f"{count} x {brief(symbol)} {grid} {block}{' in a graph' * in_graph}"
            for (symbol, grid, block, in_graph), count in surplus.most_common(3)
        )
        for what, surplus in (("missing", theirs - ours), ("extra", ours - theirs))
        if surplus
    ]
    require(not differences, "\n".join([f"{ours.total()} launches, CUPTI {theirs.total()}", *differences]))
    aside = f" (and {counted.drivers_own} of the driver's own)" if counted.drivers_own else ""
    return f"{ours.total()} launches as in CUPTI{aside}"


def same_layouts(trace: Trace, counted: Counted) -> str:
    """Every layout is the driver's, and nearly all come from our own reader."""
    asked = 0
    for launch in trace.launches:
        name, drivers = brief(launch["symbol"]), counted.layouts.get(launch["symbol"])
        require(launch["args"] is not None, f"no layout for {name} of {launch.get('object')}")
        # A node that was added to a graph by hand crosses no launch call at which the counter could ask.
        require(drivers or "graph" in launch, f"the counter got no layout from the driver for {name}")
        if drivers:
            asked += 1
            ours = tuple((argument["offset"], argument["size"]) for argument in launch["args"])
            require(ours in drivers, f"{name}: {ours} from {launch['args_from']}, the driver says {drivers}")
    sources = Counter(launch["args_from"] for launch in trace.launches)
    others = {brief(it["symbol"]) for it in trace.launches if it["args_from"] not in ("cubin", "ptx")}
    require(
        sources["cubin"] + sources["ptx"] >= OWN_READER_SHARE * sources.total(),
        f"layouts came from {dict(sources)}; not from our reader: {sorted(others)[:3]}",
    )
    return f"{asked} layouts as the driver's, from {dict(sources)}"


def same_results(traced: Process, untraced: Process) -> None:
    ours, theirs = traced.said("result"), untraced.said("result")
    require(theirs, untraced.complaint("printed no result"))
    require(ours == theirs, f"results changed under the trace: {ours} from {theirs}")


def verify(job: Job, command: Command) -> tuple[Process, Trace, str]:
    """Records a healthy program with the counter in the same process, and checks all of the above."""
    untraced = job.start(command)
    counter = CuptiCounter(job, layouts=True)
    try:
        traced, trace = job.record(command, env=counter.env)
    finally:
        # If it fails without us, that is the thing to report.
        untraced.wait()
    counted = counter.read()
    facts = all_of(
        lambda: same_results(traced, untraced),
        lambda: same_launches(trace, counted),
        lambda: same_layouts(trace, counted),
        trace.require_whole,
    )
    return traced, trace, facts
