"""The checks that need a GPU. `scripts/gpu-check` is the command; `groups/` holds the cases."""

from collections.abc import Callable
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
TEST_PROGRAMS = REPO / "test-programs"


class Failure(Exception):
    """A check that did not hold, in words that are enough to start on the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)


def all_of(*checks: Callable[[], str | None]) -> str:
    """Runs every check even if one fails, since a second run on a GPU is dear, and joins their facts."""
    facts, failures = [], []
    for check in checks:
        try:
            facts.append(check())
        except Failure as failure:
            failures.append(str(failure))
    held = "; ".join(filter(None, facts))
    require(not failures, "\n".join([*failures, f"held: {held}"] if held else failures))
    return held
