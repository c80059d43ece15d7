"""What a case works with: a folder, a deadline, and ways to start programs."""

import itertools
import json
import os
import shlex
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from . import TEST_PROGRAMS, require
from .machine import Machine
from .process import Command, Json, Process
from .programs import Program
from .trace import Trace

Env = Mapping[str, str] | None


class Job:
    """What is left in `folder` goes into the run's archive; `scratch` is for what is large or made again."""

    def __init__(self, machine: Machine, folder: Path, scratch: Path, deadline: float) -> None:
        self.machine = machine
        self.folder = folder
        self.scratch = scratch
        self.deadline = deadline
        self._numbers = itertools.count(1)
        self._processes: list[Process] = []
        folder.mkdir(parents=True)
        scratch.mkdir(parents=True)
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("CUDATRACE_")} | {
            "LD_LIBRARY_PATH": machine.library_path(scratch),
            # Cases share the GPU and the cores.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "OMP_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "RUST_BACKTRACE": "1",
        }

    def program(self, program: Program, *args: str | Path) -> Command:
        return [self.machine.program(program), *args]

    def python(self, script: str, *args: str | Path) -> Command:
        """A script of test-programs/python/."""
        return [Path(sys.executable), TEST_PROGRAMS / "python" / script, *args]

    def torchrun(self, script: Path, *args: str | Path, ranks: int = 2) -> Command:
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={ranks}",
        ]
        return ["env", "GLOO_SOCKET_IFNAME=lo", Path(sys.executable), *torchrun, script, *args]

    def path(self, name: str) -> Path:
        """A path in the case's folder that no other call returns."""
        return self.folder / f"{next(self._numbers)}-{name}"

    def start(self, command: Command, env: Env = None, *, keep_output: bool = True) -> Process:
        """Starts a command; `.wait()` on the result ends it. Whatever outlives the case is killed."""
        require(time.monotonic() < self.deadline, "ran out of time")
        logs = self.path(Path(command[0]).name)
        # Compilers start cold each time, so two runs of a program do the same work.
        caches = {
            variable: str(self.scratch / f"{logs.name}-{variable}")
            for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")
        }
        env = dict(env or {})
        with (self.folder / "commands.txt").open("a") as commands:
            words = [f"{name}={value}" for name, value in env.items()] + [str(word) for word in command]
            print(f"{logs.name}: {shlex.join(words)}", file=commands)
        logs = logs if keep_output else self.scratch / logs.name
        self._processes.append(Process(command, self._env | caches | env, logs, self.deadline))
        return self._processes[-1]

    def cudatrace(self, *args: str | Path, status: int | None = 0) -> Process:
        return self.start([self.machine.cudatrace, *args]).wait(status)

    def recorder(self, recording: Path, *flags: str) -> Command:
        """The words to put before a command to record it."""
        return [self.machine.cudatrace, "record", *flags, "-o", recording, "--"]

    def record(self, command: Command, *flags: str, env: Env = None, status: int | None = 0) -> tuple[Process, Trace]:
        """Runs a command to its end under `cudatrace record`."""
        recording = self.path("recording")
        process = self.start([*self.recorder(recording, *flags), *command], env).wait(status)
        return process, self.read(recording)

    def read(self, trace: Path, *flags: str) -> Trace:
        """What `cudatrace show --json` makes of a recording or a log."""
        shown = self.start([self.machine.cudatrace, "show", "--json", *flags, trace], keep_output=False).wait()
        records: list[Json] = [json.loads(line) for line in shown.stdout.split("\n") if line]
        return Trace(trace, records)

    def close(self) -> None:
        """Ends the case: nothing of it runs on, and nothing more starts."""
        self.deadline = 0
        for process in self._processes:
            process.kill()
