"""The choice of a CUDA build of torch that has kernels for the GPU and runs on its driver."""

import re
import subprocess
import sys
from typing import NamedTuple

from ..errors import OperatorError

QUERY = ["nvidia-smi", "--query-gpu=compute_cap,driver_version,name", "--format=csv,noheader"]
# Oldest drivers that run each CUDA major version, on both Linux and Windows.
CUDA_12_DRIVER, CUDA_13_DRIVER = 528, 580
LAST_CUDA_12_TORCH = "2.14.1"


class Gpu(NamedTuple):
    capability: float
    driver: int
    name: str


class CudaBuild(NamedTuple):
    backend: str
    """uv's name for the CUDA version."""
    torch_version: str
    is_pip_default: bool


def query_gpu() -> Gpu:
    """Return the GPU with the highest compute capability."""
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    try:
        output = subprocess.check_output(QUERY, errors="replace", timeout=20, creationflags=flags)
    except (OSError, subprocess.SubprocessError):  # old drivers reject compute_cap
        output = ""
    rows = re.findall(r"(?m)^(\d+\.\d+), (\d+)[\d.]*, (.+)", output)
    if not rows:
        raise OperatorError(
            f"nvidia-smi reports no NVIDIA GPU. If you have one, install driver {CUDA_13_DRIVER} "
            "or later."
        )
    return max(Gpu(float(capability), int(driver), name) for capability, driver, name in rows)


def select_build(gpu: Gpu, bundled_version: str) -> CudaBuild:
    """CUDA 13 has kernels for compute capability 7.5 to 12, and CUDA 12.6 for 5.0 to 9."""
    if not 5.0 <= gpu.capability < 13:
        raise OperatorError(
            f"{gpu.name} has compute capability {gpu.capability}, and torch has kernels for 5.0 "
            "to 12 only. The CPU is used instead."
        )
    if gpu.capability >= 7.5 and gpu.driver >= CUDA_13_DRIVER:
        return CudaBuild("cu132", bundled_version, sys.platform == "linux")
    required_driver = CUDA_12_DRIVER if gpu.capability < 10 else CUDA_13_DRIVER
    if gpu.driver < required_driver:
        raise OperatorError(
            f"{gpu.name} has driver {gpu.driver}. Update it to {required_driver} or later."
        )
    versions = bundled_version, LAST_CUDA_12_TORCH
    return CudaBuild("cu126", min(versions, key=lambda v: [*map(int, v.split(".")[:2])]), False)
