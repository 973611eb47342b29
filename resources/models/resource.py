"""The Dagster resource that loads local models. It sets the device, memory budget and cache directory."""

import re
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field, field_validator

from ..errors import UserError
from .device_lock import acquire_gpu_locks
from .pins import PinnedSource

if TYPE_CHECKING:
    from ..engine.engine import Engine

# Dagster builds a resource for each run, so the loaded model and its GPU locks are process-wide state.
_loaded_engines: dict[tuple[Any, ...], "Engine"] = {}
_gpu_locks = ExitStack()


class ModelResource(dg.ConfigurableResource):
    """Loads local models one at a time, and frees each before it loads the next."""

    device: str = Field(
        default="auto", description="cpu, cuda, cuda:N or mps. auto: CUDA, else MPS, else CPU."
    )
    memory_gb: float | None = Field(
        default=None, gt=0, description="Budget for weights and batches, in GiB. Unset: what is free."
    )
    cache_dir: str | None = Field(
        default=None, description="Directory for downloaded models. Unset: Hugging Face's own cache."
    )

    @field_validator("device")
    @classmethod
    def validate_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise UserError(f"The device '{device}' is not auto, cpu, cuda, cuda:N or mps.")
        return device

    def get_default_dtype(self) -> str:
        from ..engine.devices import get_default_dtype

        return get_default_dtype(self.resolve_device())

    def load_engine(self, weights: PinnedSource, *, dtype: str, blocks: int | None) -> tuple["Engine", bool]:
        """Return the model's engine, and whether this call loaded its weights."""
        key = (weights, dtype, blocks, self.device, self.memory_gb)
        if key in _loaded_engines:
            return _loaded_engines[key], False
        from ..engine.engine import Engine

        release_weights()
        acquire_gpu_locks(self.resolve_device(), _gpu_locks)
        _loaded_engines[key] = Engine.load(
            str(weights.location),
            revision=weights.revision,
            dtype=dtype,
            device=self.resolve_device(),
            memory_gb=self.memory_gb,
            cache_dir=self.cache_dir,
            blocks=blocks,
        )
        return _loaded_engines[key], True

    def release_weights(self) -> None:
        release_weights()

    def resolve_device(self) -> str:
        from ..engine.devices import get_default_device

        return get_default_device() if self.device == "auto" else self.device


def release_weights() -> None:
    while _loaded_engines:
        _loaded_engines.popitem()[1].close()
    _gpu_locks.close()
