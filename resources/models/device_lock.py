"""Exclusive GPU locks. A process holds a GPU's lock for as long as it has weights on that GPU."""

import sys
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from ..storage.locks import is_lock_held

# A fixed path, because TMPDIR differs between the users and jobs of one machine.
LOCK_DIRECTORY = Path("/tmp")


def list_gpu_ids(device: str) -> list[str]:
    """List the GPUs that `device` may use, by ids that do not depend on CUDA_VISIBLE_DEVICES."""
    import torch

    from ..engine.loading import resolve_devices

    return [
        str(torch.cuda.get_device_properties(candidate).uuid) if candidate.type == "cuda" else candidate.type
        for candidate in resolve_devices(device)
        if candidate.type != "cpu"
    ]


def acquire_gpu_locks(device: str, lock_stack: ExitStack) -> None:
    # All processes acquire the locks in the same order, which prevents a deadlock.
    for gpu_id in sorted(list_gpu_ids(device)):
        path = LOCK_DIRECTORY / f"personascope-gpu-{gpu_id}.lock"
        if is_lock_held(path):
            print(f"Waiting for another run to release the GPU {gpu_id}.", file=sys.stderr)
        lock_stack.enter_context(FileLock(path, mode=0o666, thread_local=False))
