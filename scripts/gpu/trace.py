"""A trace, as `cudatrace show --json` prints it."""

from dataclasses import dataclass
from pathlib import Path

from . import require
from .process import Json


@dataclass(frozen=True)
class Trace:
    path: Path
    records: list[Json]

    def of_type(self, kind: str) -> list[Json]:
        return [record for record in self.records if record["type"] == kind]

    @property
    def launches(self) -> list[Json]:
        """The kernels that were handed to the GPU, in each process's order."""
        accepted = [launch for launch in self.of_type("launch") if launch["status"] == 0]
        return sorted(accepted, key=lambda launch: (launch["process"], launch["id"]))

    def require_whole(self) -> None:
        losses = [(loss.get("count"), loss["reason"]) for loss in self.of_type("loss")]
        require(not losses, f"the trace reports losses: {losses[:3]}")


def brief(symbol: str | None) -> str:
    """Both ends of a symbol, which can run to thousands of characters."""
    return str(symbol) if symbol is None or len(symbol) <= 100 else f"{symbol[:60]}...{symbol[-37:]}"
