"""What holds for the verdicts on every healthy job."""

import re

from . import require
from .process import Json

UNEXAMINED = re.compile(r"note: .*(were not checked|caching allocator hid)")


def finds_nothing(verb: str, findings: list[Json], text: str) -> str:
    """After its first line, a verdict may say what it did not examine, and give one line to its guesses."""
    require(not any(finding["certain"] for finding in findings), f"{verb} is sure of a fault:\n{text}")
    guesses = [line for line in text.splitlines()[1:] if not UNEXAMINED.match(line)]
    require(len(guesses) <= 1, f"{verb}'s guesses take more than a line:\n{text}")
    return f"{verb}: {len(findings)} guesses"
