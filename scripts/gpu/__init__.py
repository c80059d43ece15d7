"""The checks that need a GPU. `scripts/gpu-check` is the command; `groups/` holds the cases."""

from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
TEST_PROGRAMS = REPO / "test-programs"


class Failure(Exception):
    """A check that did not hold, in words that are enough to start on the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)
