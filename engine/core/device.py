"""Device and precision selection."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch

from .errors import InputError

CPU = torch.device("cpu")

# Constants, because torch.compile would otherwise query them and recompile at every step.
_HAS_BFLOAT16 = {
    "cpu": bool(torch.cpu.get_capabilities().get("avx512_bf16")),
    "cuda": torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False),
    "mps": False,
}


def select_device(requested: str | torch.device | None = None) -> torch.device:
    """The `requested` device, or by default a GPU if there is one."""
    if requested is not None:
        error = InputError(
            f'The device "{requested}" is not available. Choose "cpu", or "cuda", "cuda:N" or '
            '"mps" on a machine that has it.'
        )
        try:
            device = torch.empty(0, device=requested).device
        except (AssertionError, ImportError, RuntimeError, TypeError):
            raise error from None
        if device.type not in _HAS_BFLOAT16:
            raise error
        if failure := _probe_device(device):
            raise InputError(f'The device "{requested}" {failure}. Choose "cpu".')
        return device
    gpu = _find_gpu()
    return CPU if gpu is None or _probe_device(gpu) else gpu


def find_unusable_gpu() -> str | None:
    """Why the GPU that torch finds cannot be used; None if it can, or if there is none."""
    device = _find_gpu()
    return None if device is None else _probe_device(device)


def describe_failure(error: Exception) -> str:
    """Completes "The GPU ..."."""
    if is_out_of_memory(error):
        return "ran out of memory"
    return f"failed ({str(error).strip().partition(chr(10))[0][:100].rstrip('.')})"


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an exception type. Those of MPS and the CPU have a message."""
    message = str(error).lower()
    phrases = "out of memory", "can't allocate memory", "not enough memory", "alloc_failed"
    return isinstance(error, torch.OutOfMemoryError) or any(text in message for text in phrases)


def _find_gpu() -> torch.device | None:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps") if torch.backends.mps.is_available() else None


@cache
def _probe_device(device: torch.device) -> str | None:
    """Run a first factorization, and describe its failure.

    A card that the build has no kernels for counts as available until then. The call also loads
    CUDA's linear algebra, which torch cannot do from two threads at once.
    """
    try:
        identity = torch.eye(2, device=device)
        torch.linalg.cholesky((identity @ identity).to(get_solver_device(device))).cpu()
    except RuntimeError as error:
        return describe_failure(error)
    return None


def get_solver_device(device: torch.device) -> torch.device:
    """MPS lacks some of the dense factorizations, so those run on the CPU."""
    return CPU if device.type == "mps" else device


def use_mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Run matrix products in bfloat16 where the hardware has it: about four times faster."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_HAS_BFLOAT16[device.type])


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormal floats to zero inside the block: CPUs process them very slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
