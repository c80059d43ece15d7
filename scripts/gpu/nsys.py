"""How the cases call nsys."""

from pathlib import Path

from . import require
from .job import Job
from .process import Command


def nsys(job: Job) -> Command:
    """The words to put before a command for nsys's cheapest CUDA trace; once in a case.

    Its exit status says little: the copy inside Nsight Compute captures, then fails to make a report.
    """
    cheapest = ["--trace=cuda", "--sample=none", "--cpuctxsw=none"]
    return [job.machine.tool("nsys"), "profile", *cheapest, "-o", job.scratch / "nsys-capture"]


def nsys_capture(job: Job) -> Path:
    """The raw capture if it was left, else the report made of it."""
    files = [*job.scratch.glob("nsys-capture*.qdstrm"), *job.scratch.glob("nsys-capture*.nsys-rep")]
    require(files, "nsys wrote no capture")
    return files[0]
