"""Device and dtype selection, and device memory queries."""

from functools import cache
from subprocess import CalledProcessError

import psutil
import torch

GIB = 2**30


def get_default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def get_default_dtype(device: str) -> str:
    """Return bfloat16 on a GPU that supports it. On a CPU, its error in log-probabilities is too large."""
    return "bfloat16" if is_ampere_or_newer(torch.device(device)) else "float32"


def is_ampere_or_newer(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 arithmetic and torch's flash attention."""
    return (
        device.type == "cuda"
        and torch.cuda.is_available()
        and torch.cuda.get_device_capability(device)[0] >= 8
    )


@cache
def has_triton() -> bool:
    """Return whether kernels can be compiled. torch's CUDA builds include Triton, but not a C compiler."""
    try:
        from triton.runtime import driver  # type: ignore[import, unused-ignore]

        driver.active.get_current_target()
    except (ImportError, AssertionError, RuntimeError, OSError, CalledProcessError):
        return False
    return True


def get_free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return int(psutil.virtual_memory().available)


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA's allocator raises a dedicated exception type.
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(p in str(error) for p in phrases)


def release_cached_memory() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()
