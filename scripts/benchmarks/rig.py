"""What the benchmarks on the stand-in driver share: its programs, interleaved rounds, and verdicts."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
PROGRAMS = REPO / "test-programs"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")).resolve()
SHIM = TARGET / "release/libcudatrace.so"
CUDATRACE = TARGET / "release/cudatrace"

Word = str | int | Path


def run(*command: Word, **variables: Word) -> str:
    """The output of a command that has to succeed, with none of the developer's own settings."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("CUDATRACE_") or k == "CUDATRACE_TOOLS"}
    # On a GPU machine it would put the real driver in the stand-in's place.
    kept.pop("LD_LIBRARY_PATH", None)
    environment = kept | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([str(word) for word in command], env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} ended with {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def interleave(rounds: int, **trials: Callable[[], float]) -> list[dict[str, float]]:
    """Every trial's figure in each round. The order rotates, and a first round only warms up."""
    names = list(trials)
    orders = [names[turn % len(names) :] + names[: turn % len(names)] for turn in range(rounds + 1)]
    return [{name: trials[name]() for name in order} for order in orders][1:]


def added(rounds: Sequence[Mapping[str, float]], name: str) -> list[float]:
    return [figures[name] - figures["untraced"] for figures in rounds]


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def launches_in(trace: Path) -> int:
    return sum(kernel["count"] for kernel in json.loads(run(CUDATRACE, "report", "--json", trace))["kernels"])


class Rig:
    """A scratch folder beside the build, so that traces go to a real disk, and a record of misses."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.missed = False

    @classmethod
    def main(cls, benchmark: Callable[["Rig"], None]) -> None:
        with tempfile.TemporaryDirectory(dir=TARGET, prefix="bench-") as folder:
            rig = cls(Path(folder))
            benchmark(rig)
        sys.exit(rig.missed)

    @cached_property
    def kit(self) -> Path:
        return Path(run(REPO / "scripts/toolchain", "13").strip())

    @cached_property
    def driver(self) -> Path:
        library = self.folder / "libcuda.so.1"
        run(PROGRAMS / "stand-in/build", "-isystem", self.kit / "include", "-o", library)
        return library

    def program(self, source: str, *flags: Word, name: str = "") -> Path:
        """Builds a C file of test-programs/, linked to the stand-in driver."""
        output = self.folder / (name or Path(source).stem)
        headers = ["-isystem", str(self.kit / "include"), f"-I{PROGRAMS / 'stand-in'}"]
        linking = [str(self.driver), f"-Wl,-rpath,{self.folder}"]
        run("cc", "-O2", "-pthread", *headers, PROGRAMS / source, *flags, *linking, "-o", output)
        return output

    def library(self, source: str, *flags: Word, name: str = "") -> Path:
        return self.program(source, "-shared", "-fPIC", *flags, name=name or f"{Path(source).stem}.so")

    def on_runtime(self, source: str) -> Path:
        """A real nvcc build, linked to the real runtime and run on the stand-in for it."""
        versions, program = self.folder / "versions", self.folder / Path(source).stem
        versions.write_text("libcudart.so.13 { global: __cuda*; cuda*; };")
        linking = [f"-Wl,-Bsymbolic,--version-script={versions}", "-Wl,-soname,libcudart.so.13"]
        self.library("bench/runtime.c", *linking, name="libcudart.so.13")
        flags = ["-O2", "-arch=sm_90", "-cudart=shared", f"-Xlinker=-rpath={self.folder}"]
        run(self.kit / "bin/nvcc", *flags, PROGRAMS / source, "-o", program)
        return program

    def fresh(self, name: str) -> Path:
        """A path with nothing at it."""
        path = self.folder / name
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        return path

    def judge(self, what: str, figures: Sequence[float], unit: str, at_most: float, note: str = "") -> None:
        """Prints the median and, of several figures, their middle half, beside the target."""
        median = statistics.median(figures)
        text = f"{median:.3f} {unit}" if abs(median) < 2 else f"{median:.1f} {unit}"
        if len(figures) > 1:
            low, _, high = statistics.quantiles(figures)
            text += f" (quartiles {low:.3g} to {high:.3g}, {len(figures)} rounds)"
        self.missed |= median > at_most
        verdict = "MISS" if median > at_most else "ok"
        print(f"{verdict:4} {what}: {text}; target at most {at_most:g}{'; ' if note else ''}{note}", flush=True)

    def judge_ratio(self, what: str, ours: Sequence[float], base: Sequence[float], unit: str, at_most: float) -> None:
        """Takes the ratio within each round, so that a machine that drifts moves both sides."""
        note = f"{statistics.median(ours):.1f} against {statistics.median(base):.1f} {unit}"
        self.judge(what, [a / b for a, b in zip(ours, base, strict=True)], "times", at_most, note)
