"""The engine's public interface: one loaded model that reads, generates and trains."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel

from . import checks
from .adapters import AdapterMerger, hash_adapter
from .architecture import (
    get_decoder_blocks,
    get_end_tokens,
    get_text_config,
    get_vocab_size,
    has_head,
    patch_attribute,
)
from .attention import PACKED_ATTENTION
from .batches import Batch, run_forward, run_in_batches
from .budget import MemoryBudget, build_generation_queue
from .calls import Completion, EngineError, Example, Generate, Progress, Read, Reading, Training
from .devices import release_cached_memory
from .kernels import Kernels
from .loading import load_model
from .packed import PackedPath, can_pack
from .padded import PaddedPath
from .reading import read_batch, read_top_tokens
from .sampling import GenerationState, StoppingCriteria
from .training import ExecutionPath, attach_new_adapter, optimize_weights, save_adapter, split_into_steps


class Engine:
    """Reads, generates and trains on token ids. `path` is the execution path that the last call used."""

    def __init__(
        self, model: PreTrainedModel, *, memory_gb: float | None = None, packed: bool = True
    ) -> None:
        """Take ownership of `model`. With `packed=False`, every call uses the padded path."""
        self.model = model.eval().requires_grad_(False)
        if getattr(get_text_config(model), "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # The default, SDPA, silently ignores the soft cap.
        self.path = PaddedPath.name
        self._is_packing_enabled = packed
        self._budget = MemoryBudget(model, memory_gb)
        self._merger = AdapterMerger(model, self._budget.keeps_base_on_device)
        self._kernels = Kernels(model)
        self._adapter_hash: bytes | None = None

    @classmethod
    def load(
        cls,
        source: str,
        *,
        revision: str | None,
        dtype: str,
        device: str,
        memory_gb: float | None,
        cache_dir: str | None,
        blocks: int | None = None,
    ) -> "Engine":
        """Load a Hub id or a directory. With `blocks`, load only the first blocks, for hidden states only."""
        model = load_model(source, revision, dtype, device, memory_gb, cache_dir, blocks)
        return cls(model, memory_gb=memory_gb)

    @torch.no_grad()
    def use_adapter(self, folder: Path | None) -> None:
        """Activate the PEFT LoRA adapter in `folder`. With None, or on an error, the base model is active."""
        try:
            adapter_hash = None if folder is None else hash_adapter(Path(folder))
            if adapter_hash != self._adapter_hash:
                self._merger.restore_base()
                if folder is not None:
                    self._merge_adapter(Path(folder))
                self._adapter_hash = adapter_hash
        except BaseException:
            self._adapter_hash = None
            self._merger.restore_base()
            raise

    @torch.inference_mode()
    def read(
        self,
        requests: Sequence[Read],
        *,
        layers: Sequence[int] = (),
        mean: bool = False,
        progress: Progress | None = None,
    ) -> list[Reading]:
        """Read hidden states and log-probabilities. Layer k is block k's output, and 0 is the embeddings."""
        read_results = partial(read_batch, self.model, layers=layers, mean=mean)
        return self._run_reads(requests, layers, read_results, progress)

    @torch.inference_mode()
    def top_tokens(
        self, requests: Sequence[Read], *, count: int, progress: Progress | None = None
    ) -> list[list[tuple[int, float]]]:
        """Return each sequence's `count` most likely next tokens as (token, log-probability), in order."""
        reads = [replace(request, positions=[len(request.tokens) - 1], targets=[0]) for request in requests]
        return self._run_reads(reads, (), partial(read_top_tokens, self.model, count=count), progress)

    def _run_reads[Result](
        self,
        requests: Sequence[Read],
        layers: Sequence[int],
        read_results: Callable[[Batch, list[Read], list[str]], list[Result]],
        progress: Progress | None,
    ) -> list[Result]:
        token_arrays = checks.validate_tokens(self.model, requests)
        checks.validate_reads(self.model, requests, layers)
        if not requests:
            return []
        # Attention is causal, so tokens after the last requested position are not needed.
        sequences = [token_arrays[i][: max(request.positions) + 1] for i, request in enumerate(requests)]
        names, max_length = checks.get_request_names(requests), max(map(len, sequences))
        path = self._select_path(max_length)
        queue = path.build_queue(sequences)
        token_count = int(queue.sizes.sum())
        state_count = len(layers) * sum(len(request.positions) for request in requests)
        logit_count = sum(len(set(request.positions)) for request in requests if len(request.targets))
        states, logits = state_count / token_count, min(1, logit_count / token_count)
        limit = self._budget.get_read_limit(max_length, bool(self._adapter_hash), states, logits)

        def run_batch(indices: list[int]) -> list[Result]:
            batch = path.build_batch([sequences[index] for index in indices])
            return read_results(batch, [requests[i] for i in indices], [names[i] for i in indices])

        readings: dict[int, Result] = {}
        with self._use_path(path, token_count):
            for indices, results, fraction in run_in_batches(queue, limit, run_batch, names):
                readings.update(zip(indices, results, strict=True))
                if progress:
                    progress(fraction * len(requests), len(requests))
        return [readings[index] for index in range(len(requests))]

    @torch.inference_mode()
    def generate(
        self,
        requests: Sequence[Generate],
        *,
        end_tokens: Sequence[int] = (),
        stop: Sequence[str] = (),
        decode: Callable[[Sequence[int]], str] | None = None,
        progress: Progress | None = None,
    ) -> list[Completion]:
        """Continue each prompt. `end_tokens` extend the model's. `stop` is matched in the `decode` output."""
        checks.validate_generations(self.model, requests)
        if stop and (decode is None or isinstance(stop, str) or not all(stop)):
            raise EngineError("`stop` must be a list of non-empty strings, and requires `decode`.")
        if not requests:
            return []
        stopping = StoppingCriteria(frozenset(get_end_tokens(self.model) | set(end_tokens)), stop, decode)
        names, total = checks.get_request_names(requests), sum(request.max_tokens for request in requests)
        max_length = max(len(request.tokens) + request.max_tokens for request in requests)
        path = self._select_path(max_length)
        queue = build_generation_queue(requests, self._budget, self.model)
        prompt_limit = self._budget.get_read_limit(max_length, bool(self._adapter_hash))
        cache_limit = self._budget.get_cache_byte_limit(bool(self._adapter_hash))
        completions: dict[int, Completion] = {}

        def run_batch(indices: list[int]) -> dict[int, Completion]:
            state = GenerationState([requests[i] for i in indices], [names[i] for i in indices], stopping)
            completed_tokens = sum(requests[index].max_tokens for index in completions)

            def report_progress() -> None:
                if progress:
                    progress(completed_tokens + state.count_completed_tokens(), total)

            path.generate_tokens(state, prompt_limit, report_progress)
            return {index: state.finished[row] for row, index in enumerate(indices)}

        prompt_token_count = sum(map(len, {tuple(request.tokens) for request in requests}))
        with self._use_path(path, prompt_token_count + total):
            for _, results, _ in run_in_batches(queue, cache_limit, run_batch, names):
                completions.update(results)
        return [completions[index] for index in range(len(requests))]

    def train(
        self,
        examples: Sequence[Example],
        settings: Training,
        output_directory: Path,
        *,
        progress: Progress | None = None,
    ) -> list[float]:
        """Train an adapter on the base model, save it in `output_directory`, and return each step's loss."""
        checks.validate_training(self.model, examples, settings)
        losses, step_count = [], len(split_into_steps(len(examples), settings))
        lengths = [len(example.tokens) for example in examples]
        path, limit = self._select_path(max(lengths)), self._budget.get_training_limit(max(lengths))
        with (
            self._merger.use_base_weights(),
            self._use_path(path, settings.epochs * sum(lengths), training=True),
            attach_new_adapter(self.model, settings) as layers,
            torch.enable_grad(),
        ):
            weights = [weight for layer in layers.values() for weight in (layer.down, layer.up)]
            for loss in optimize_weights(path, weights, examples, settings, limit):
                losses.append(loss)
                if progress:
                    progress(len(losses), step_count)
        save_adapter(layers, settings, Path(output_directory))
        return losses

    def close(self) -> None:
        """Free the weights. The engine cannot be used afterwards."""
        for name in ("model", "_merger", "_kernels"):
            vars(self).pop(name, None)
        gc.collect()
        release_cached_memory()

    @contextmanager
    def _use_path(self, path: ExecutionPath, token_count: int, *, training: bool = False) -> Iterator[None]:
        self.path = path.name
        with ExitStack() as stack:
            if isinstance(path, PackedPath):
                stack.enter_context(
                    patch_attribute(self.model.config, "_attn_implementation", PACKED_ATTENTION)
                )
                stack.enter_context(self._kernels.use_kernels(token_count, training=training))
            yield

    def _select_path(self, max_length: int) -> ExecutionPath:
        is_packed = self._is_packing_enabled and can_pack(self.model, max_length)
        return PackedPath(self.model) if is_packed else PaddedPath(self.model)

    def _merge_adapter(self, directory: Path) -> None:
        base_output = self._compute_test_output()
        changes_later_blocks = self._merger.merge_adapter(directory)
        output = self._compute_test_output()
        checks.check_finite([f"the adapter {directory}"], output.isfinite().all()[None].cpu().numpy())
        if torch.equal(output, base_output) and not changes_later_blocks:
            raise EngineError(f"The adapter {directory} has no effect on the model's output.")

    def _compute_test_output(self) -> torch.Tensor:
        """Return the model's final output on a fixed sequence, to detect an adapter that has no effect."""
        tokens = np.linspace(0, get_vocab_size(self.model) - 1, 16, dtype=np.int64)
        batch, slots = PaddedPath(self.model).build_batch([tokens]), torch.arange(len(tokens))
        if has_head(self.model):
            return run_forward(self.model, batch, slots, logit_slots=slots)[1]
        return run_forward(self.model, batch, slots, layers=[len(get_decoder_blocks(self.model))])[0][0]
