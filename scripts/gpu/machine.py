"""Finds the tools of the machine that the cases run on."""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import Failure, require
from .programs import Program

# Where NVIDIA's installers put tools that are often not on PATH.
TOOL_FOLDERS = [
    "/usr/local/cuda/bin",
    "/opt/nvidia/nsight-systems*/*/bin",
    "/opt/nvidia/nsight-compute/*",
    "/opt/nvidia/nsight-compute/*/host/target-linux-x64",
]
CUPTI = "libcupti.so.13"


class Machine:
    def __init__(self, bundle: Path, rounds: int) -> None:
        self.bundle = bundle
        self.cudatrace = bundle / "cudatrace"
        self.shim = bundle / "libcudatrace.so"
        self.rounds = rounds
        for product in (self.cudatrace, self.shim):
            require(product.exists(), f"{product} is missing; `gpu-check bundle` builds it")

    def tool(self, name: str) -> Path:
        """From its variable (`NSYS`, `COMPUTE_SANITIZER`), else PATH, else the usual folders."""
        variable = name.upper().replace("-", "_")
        usual = [folder for pattern in TOOL_FOLDERS for folder in sorted(glob.glob(pattern), reverse=True)]
        found = shutil.which(os.environ.get(variable, name), path=os.pathsep.join(os.get_exec_path() + usual))
        if found is None:
            raise Failure(f"{name} was not found; put it on PATH or name it in {variable}")
        return Path(found)

    def cupti(self) -> Path | None:
        """From `CUPTI_LIBRARY`, else the wheel that PyTorch also loads, else the toolkit."""
        if chosen := os.environ.get("CUPTI_LIBRARY"):
            return Path(chosen).resolve()
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        folders = [Path(packages, "nvidia/cu13/lib") for packages in sys.path]
        folders += [toolkit / "lib64", toolkit / "extras/CUPTI/lib64"]
        return next((folder / CUPTI for folder in folders if (folder / CUPTI).exists()), None)

    def library_path(self, scratch: Path) -> str:
        """Lets compiled programs find CUPTI, and not the other libraries of its folder."""
        if cupti := self.cupti():
            (scratch / CUPTI).symlink_to(cupti)
        return os.pathsep.join(filter(None, [str(scratch), os.getenv("LD_LIBRARY_PATH")]))

    def program(self, program: Program) -> Path:
        """The bundle's build, or a new one if the source has changed since."""
        if (bundled := program.path(self.bundle)).exists():
            return bundled
        require(program.kit == "13", f"the bundle has no current {program.name}; run `gpu-check bundle` again")
        return program.build(self.tool("nvcc"), self.bundle)

    def describe(self) -> str:
        gpu = subprocess.getoutput("nvidia-smi --query-gpu=name,driver_version --format=csv,noheader")
        return f"GPU: {gpu}; {os.cpu_count()} cores; CUPTI: {self.cupti()}"
