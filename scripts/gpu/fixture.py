"""Turns a GPU's trace into a fixture for src/cli/tests/why/recorded/, with nothing of its machine in it."""

import json
from pathlib import Path, PurePosixPath

from .process import Json
from .trace import Trace

LEFT_OUT_TYPES = {"library", "range"}
# What names the machine, what a reader works out again, and what no analysis looks at.
LEFT_OUT = {"process", "run", "argv", "pci", "marks_file", "dump_file", "native", "host_fn", "code_hash"}
PATHS = {"object", "file"}


def cleaned(record: Json) -> Json:
    kept = {key: value for key, value in record.items() if key not in LEFT_OUT}
    kept |= {key: PurePosixPath(kept[key]).name for key in PATHS if kept.get(key)}
    match kept.get("type"):
        case "process":
            kept["host"] = "node"
        case "stack":
            kept["python"] = [cleaned(frame) for frame in kept["python"]]
        case "launch" | "capture":
            for key in ("name", "object", "module", "args_from"):
                kept.pop(key, None)
            if kept["args"]:
                kept["args"] = [{key: it[key] for key in ("size", "offset", "bytes")} for it in kept["args"]]
    return kept


def write_fixture(path: Path, trace: Trace, *, culprit: int | None, sure: bool = False) -> None:
    """The first line says what the program meant to happen; readers skip its type."""
    records = [{"type": "expected", "culprit": culprit, "sure": sure}]
    records += [cleaned(record) for record in trace.records if record["type"] not in LEFT_OUT_TYPES]
    path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
