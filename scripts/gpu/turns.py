"""Long-lived programs that take turns on the GPU, so that start-up is paid once and rounds interleave."""

import os
import select
import time
from typing import Self

from . import require
from .job import Env, Job
from .process import Command


class Worker:
    """A program that takes two named pipes as its last arguments: launch_loop.cu or torch_turns.py.

    Its own stdin and stdout will not do, since a profiler in between may keep or add to them.
    """

    def __init__(self, job: Job, command: Command, env: Env = None) -> None:
        self._job = job
        pipes = [job.scratch / job.path(name).name for name in ("requests", "replies")]
        for pipe in pipes:
            os.mkfifo(pipe)
        # Opened both ways, which does not wait for the other end.
        self._requests, self._replies = (pipe.open("r+b", buffering=0) for pipe in pipes)
        self.process = job.start([*command, *pipes], env)

    def ask(self, work: str, count: int) -> Self:
        self._requests.write(f"{work} {count}\n".encode())
        return self

    def seconds(self) -> float:
        """Waits for the oldest answer."""
        while not select.select([self._replies], [], [], 0.5)[0]:
            require(self.process.status is None, self.process.complaint(f"ended early with {self.process.status}"))
            require(time.monotonic() < self._job.deadline, self.process.complaint("ran out of time"))
        return float(self._replies.readline())

    def turn(self, work: str, count: int) -> float:
        """Seconds for each of `count` steps."""
        return self.ask(work, count).seconds() / count

    def stop(self) -> None:
        self.ask("stop", 0)
