"""Compiled test programs. The bundle holds every declared one, so no GPU time goes on compiling."""

import hashlib
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from . import TEST_PROGRAMS, require

DECLARED: list["Program"] = []
# The bundle's lib/ holds the shared runtimes.
COMMON_FLAGS = ["-Wno-deprecated-gpu-targets", "-Xlinker=-rpath=$ORIGIN/../../lib"]


class Program:
    """One call of nvcc on files under test-programs/. Declare it at the top of a group's module."""

    def __init__(self, name: str, sources: Sequence[str], flags: Sequence[str] = (), kit: str = "13") -> None:
        self.name = name
        self.sources = [TEST_PROGRAMS / source for source in sources]
        self.flags = [*COMMON_FLAGS, *flags]
        self.kit = kit
        self._building = threading.Lock()
        DECLARED.append(self)

    def path(self, bundle: Path) -> Path:
        """Named after its content, so a bundle older than the checkout is never taken for current."""
        headers = sorted({header for source in self.sources for header in source.parent.glob("*.*h")})
        content = hashlib.sha256(repr((self.kit, self.flags)).encode())
        for file in self.sources + headers:
            content.update(file.read_bytes())
        return bundle / "programs" / content.hexdigest()[:16] / self.name

    def build(self, nvcc: Path, bundle: Path) -> Path:
        output = self.path(bundle)
        with self._building:
            if not output.exists():
                output.parent.mkdir(parents=True, exist_ok=True)
                partial = output.with_name(f"partial-{output.name}")
                command = [nvcc, *self.sources, *self.flags, "-o", partial]
                done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
                require(done.returncode == 0, f"nvcc {self.kit} could not build {self.name}:\n{done.stderr}")
                partial.rename(output)
        return output
