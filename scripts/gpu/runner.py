"""Runs cases, says how each went, and keeps what is needed to debug them elsewhere."""

import io
import signal
import tarfile
import tempfile
import textwrap
import threading
import time
import traceback
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import Failure
from .cases import Case
from .job import Job
from .machine import Machine

ARCHIVE_BYTES = 14_000_000
# Nothing larger is tried for the archive, however well it might compress.
FILE_BYTES = 40_000_000


class Run:
    def __init__(self, machine: Machine, work: Path, results: Path, time_limit: float) -> None:
        self.machine = machine
        self.work = work
        self.results = results
        self.deadline = time.monotonic() + time_limit
        self.failed: list[str] = []
        self._jobs: list[Job] = []
        self._saying = threading.Lock()

    def say(self, text: str) -> None:
        with self._saying, self.results.open("a") as results:
            print(text, flush=True)
            print(text, file=results)

    def run_case(self, case: Case) -> None:
        start = time.monotonic()
        deadline = min(start + case.timeout, self.deadline)
        job = Job(self.machine, self.work / "kept" / case.name, self.work / "scratch" / case.name, deadline)
        self._jobs.append(job)
        try:
            verdict, facts = "PASS", case.check(job)
        except Failure as failure:
            verdict, facts = "FAIL", str(failure)
        except Exception:  # noqa: BLE001 - a fault in one case must not cost the others their run
            verdict, facts = "FAIL", traceback.format_exc(limit=-2)
        job.close()
        if verdict == "FAIL":
            self.failed.append(case.name)
        self.say(f"{verdict} {case.name} ({time.monotonic() - start:.0f} s) {textwrap.indent(facts, '    ').strip()}")

    def interrupt(self, *_signal: object) -> None:
        """Makes every case fail at once, so the run still ends with its archive."""
        self.deadline = 0
        for job in self._jobs:
            job.close()


def run(cases: list[Case], machine: Machine, out: Path, jobs: int, time_limit: float) -> bool:
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.txt").write_text("")
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as work:
        current = Run(machine, Path(work), out / "results.txt", time_limit)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, current.interrupt)
        current.say(machine.describe())
        with ThreadPoolExecutor(jobs) as pool:
            # Those that allow themselves longest go first, so the short ones fill in beside them.
            shared = sorted((case for case in cases if not case.alone), key=lambda case: -case.timeout)
            list(pool.map(current.run_case, shared))
        for case in cases:
            if case.alone:
                current.run_case(case)
        archive(Path(work, "kept"), current.failed, out / "logs.tar.gz")
    current.say(f"{len(cases) - len(current.failed)} of {len(cases)} passed; logs and traces are in {out}")
    if current.failed:
        current.say(f"failed: {' '.join(sorted(current.failed))}")
    return not current.failed


def archive(kept: Path, failed: list[str], destination: Path) -> None:
    """Keeps what fits: logs, then the traces of the cases that failed, then the rest, small before large."""

    def urgency(file: Path) -> tuple[bool, int]:
        size = file.stat().st_size
        return size > 100_000 and not any(file.is_relative_to(kept / name) for name in failed), size

    room, left_out = ARCHIVE_BYTES, ""
    with tarfile.open(destination, "w:gz", compresslevel=6) as tar:
        for file in sorted(filter(Path.is_file, kept.rglob("*")), key=urgency):
            size = file.stat().st_size
            # The quickest level overstates the size, which leaves room for tar's headers.
            if size <= FILE_BYTES and (packed := len(zlib.compress(file.read_bytes(), 1)) + 100) <= room:
                room -= packed
                tar.add(file, file.relative_to(kept))
            else:
                left_out += f"{file.relative_to(kept)} ({size} bytes)\n"
        note = tarfile.TarInfo("left-out.txt")
        note.size = len(left_out.encode())
        tar.addfile(note, io.BytesIO(left_out.encode()))
