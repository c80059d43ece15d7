"""Builds the folder that is carried to a machine with a GPU and no cargo."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import REPO, require
from .programs import DECLARED

LIMIT_BYTES = 56_000_000


def build(bundle: Path) -> None:
    build_programs(bundle)
    for product in build_products():
        output_of("strip", "-o", bundle / product.name, product)
    size = sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file())
    require(size < LIMIT_BYTES, f"{bundle} holds {size / 1e6:.1f} MB, over the limit of {LIMIT_BYTES / 1e6:.0f}")
    print(f"{bundle}: {size / 1e6:.1f} MB")


def build_products() -> list[Path]:
    target = Path(json.loads(output_of("cargo", "metadata", "--format-version=1", "--no-deps"))["target_directory"])
    output_of("cargo", "build", "--release")
    return [target / "release/cudatrace", target / "release/libcudatrace.so"]


def build_programs(bundle: Path) -> None:
    kits = {kit: Path(output_of(REPO / "scripts/toolchain", kit).strip()) for kit in {p.kit for p in DECLARED}}
    (bundle / "lib").mkdir(parents=True, exist_ok=True)
    for kit, root in kits.items():
        shutil.copy(root / f"lib/libcudart.so.{kit}", bundle / "lib")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        current = set(pool.map(lambda program: program.build(kits[program.kit] / "bin/nvcc", bundle), DECLARED))
    for stale in set(bundle.glob("programs/" + "[0-9a-f]" * 16)) - {program.parent for program in current}:
        shutil.rmtree(stale)


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=REPO, stdout=subprocess.PIPE, text=True, check=False)
    require(done.returncode == 0, f"{' '.join(map(str, command))} failed")
    return done.stdout
