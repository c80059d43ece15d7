"""A command that a case started."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from . import Failure, require

Command = Sequence[str | Path]
Json = dict[str, Any]


class Process:
    """Runs in a process group of its own, with its output in the files `logs`.out and `logs`.err."""

    def __init__(self, command: Command, env: Mapping[str, str], logs: Path, deadline: float) -> None:
        self.command = shlex.join(Path(word).name if isinstance(word, Path) else word for word in command)
        self._stdout = logs.with_name(f"{logs.name}.out")
        self._stderr = logs.with_name(f"{logs.name}.err")
        self._deadline = deadline
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.child = subprocess.Popen(
                command,
                env=env,
                cwd=logs.parent,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )

    def wait(self, status: int | None = 0) -> Self:
        """Fails the case unless the process ends in time, and with `status` if that is not None."""
        try:
            self.child.wait(max(0, self._deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise Failure(self.complaint("ran out of time")) from None
        require(status in (None, self.status), self.complaint(f"ended with {self.status}, not {status}"))
        return self

    def kill(self) -> None:
        """Sends SIGKILL to the process and its children."""
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)

    @property
    def status(self) -> int | None:
        return self.child.poll()

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    def said(self, key: str) -> list[Json]:
        """The lines of JSON on its stdout that have `key`. Profilers print other lines between them."""
        lines = [json.loads(line) for line in self.stdout.splitlines() if line.startswith('{"')]
        return [line for line in lines if key in line]

    def complaint(self, what: str) -> str:
        return f"`{self.command}` {what}: {(self.stderr or self.stdout)[-700:].strip()}"
