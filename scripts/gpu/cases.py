"""The list of cases."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch

from . import groups, require
from .job import Job

# Raises Failure, or returns the facts for its PASS line.
Check = Callable[[Job], str]


@dataclass(frozen=True)
class Case:
    name: str
    check: Check
    alone: bool
    timeout: float


_CASES: list[Case] = []


def case(name: str, *, alone: bool = False, timeout: float = 150) -> Callable[[Check], Check]:
    """Registers a check as `group/name`. One that measures time asks to have the GPU `alone`."""

    def register(check: Check) -> Check:
        _CASES.append(Case(name, check, alone, timeout))
        return check

    return register


def load() -> None:
    for module in pkgutil.iter_modules(groups.__path__):
        importlib.import_module(f"{groups.__name__}.{module.name}")


def select(patterns: list[str]) -> list[Case]:
    """The cases that the patterns name, in the patterns' order; all of them for no pattern."""
    chosen: list[Case] = []
    for pattern in patterns or ["*"]:
        named = [case for case in _CASES if fnmatch(case.name, pattern) or fnmatch(case.name, f"{pattern}/*")]
        require(named, f"no group or case is called {pattern}; `gpu-check list` names them")
        chosen += [case for case in named if case not in chosen]
    return chosen
