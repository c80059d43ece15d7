"""Turns the recordings that a run brought back into the fixtures of src/cli/tests/recordings/."""

import json
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from . import REPO, require
from .cases import Case
from .process import Json

FOLDER = REPO / "src/cli/tests/recordings"
# What names the machine, and what a reader works out again.
LEFT_OUT = {"run", "pci", "marks_file", "dump_file", "name"}
FRAMES = ("native", "python", "forward")
INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
STANDARD_LIBRARY = re.compile(r".*/lib/(python3[.\d]*/)")
GENERATED = re.compile(r".*(?:TORCHINDUCTOR_CACHE_DIR|torchinductor_\w+)/")


def write_fixtures(logs: Path, cases: list[Case], cudatrace: Path) -> None:
    with tempfile.TemporaryDirectory() as kept, tarfile.open(logs) as archive:
        archive.extractall(kept, filter="data")
        for case in cases:
            recordings = sorted(Path(kept, case.name).glob("*-recording"))
            require(recordings, f"{logs} holds no recording of {case.name}")
            group, name = case.name.split("/")
            suffix = "-ops" if group in ("ops", "answers") else ""
            # These cases are of two runs, for `diff`.
            for run, recording in zip(("-a", "-b") if name.startswith("seed-") else ("",), recordings, strict=False):
                shown = subprocess.run([cudatrace, "show", "--json", recording], stdout=subprocess.PIPE, check=True)
                write_fixture(FOLDER / f"{name}{suffix}{run}/trace.jsonl.zst", shown.stdout)


def write_fixture(path: Path, json_lines: bytes) -> None:
    processes: dict[str, str] = {}
    text = ""
    for line in json_lines.splitlines():
        record = json.loads(line)
        if record["type"] != "library":
            record["process"] = processes.setdefault(record["process"], f"node-{len(processes) + 1}")
            text += json.dumps(anonymous(record), separators=(",", ":")) + "\n"
    path.parent.mkdir(exist_ok=True)
    subprocess.run(["zstd", "-19", "-qfo", path], input=text.encode(), check=True)
    print(f"{path.relative_to(REPO)}: {path.stat().st_size:,} bytes")


def anonymous(record: Json) -> Json:
    left_out = LEFT_OUT if record.get("type") in ("launch", "capture") else LEFT_OUT - {"name"}
    kept = {key: value for key, value in record.items() if key not in left_out}
    kept |= {key: PurePosixPath(kept[key]).name for key in ("object",) if kept.get(key)}
    if kept.get("type") == "stack":
        kept |= {key: [anonymous(frame) for frame in kept[key]] for key in FRAMES if key in kept}
    if "file" in kept:
        kept["file"] = anonymous_source(kept["file"])
    if kept.get("type") == "stack" and (kept["python"] or kept.get("forward")):
        # A Python line is the call site, so the native frames would only add bulk.
        kept["native"] = []
    if kept.get("type") == "process":
        kept |= {"host": "node", "argv": [PurePosixPath(word).name for word in kept["argv"]]}
    return kept


def anonymous_source(file: str) -> str:
    """Keeps what tells the user's code from a package's."""
    for pattern, folder in (
        (INSTALLED, "/venv/site-packages/"),
        (STANDARD_LIBRARY, r"/usr/lib/\1"),
        (GENERATED, "/cache/torchinductor_user/"),
    ):
        if pattern.match(file):
            return pattern.sub(folder, file)
    return PurePosixPath(file).name
