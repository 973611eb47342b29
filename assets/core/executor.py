"""The loop that computes the cells that are not current, for the CLI, the UI and Dagster's own commands."""

import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import chain
from math import inf
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Literal

from personascope.resources.chat_model import ChatModel
from personascope.resources.endpoints.endpoint_model import ClientPool, EndpointModel
from personascope.resources.engine.calls import EngineError, Generate
from personascope.resources.errors import UserError
from personascope.resources.models.local_model import LocalModel
from personascope.resources.progress import show_progress
from personascope.resources.storage.attempts import INTERRUPTED_CAUSE, Failures
from personascope.resources.storage.store import StoredCell

from .cells import Cell, ModelSpec
from .context import CellContext
from .graph import Graph
from .resolver import CellResolver, list_setting_files

if TYPE_CHECKING:
    from personascope.resources.models.resource import ModelResource

LIBRARIES = ("personascope", "torch", "transformers", "peft", "polars", "numpy", "scipy", "pingouin")
PREFETCH_BATCH_SIZE = 512
# Endpoint cells that run at once. A single cell may have fewer requests than there are connections.
MAX_ENDPOINT_THREADS = 32
LOCK_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class CellOutcome:
    """The result of executing a cell. A `blocked` cell was not attempted, because an input is missing."""

    cell: Cell
    status: Literal["computed", "reused", "failed", "blocked"]
    stored: StoredCell | None = None
    error: Exception | None = None

    @property
    def message(self) -> str:
        return f"{self.cell}: {_format_error(self.error)}"


class CellExecutor:
    """Executes the cells of one asset, once. A cell that has failed `max_attempts` times is not attempted."""

    def __init__(
        self, graph: Graph, resolver: CellResolver, models: "ModelResource", max_attempts: float = inf
    ) -> None:
        self._graph = graph
        self._resolver = resolver
        self._store = resolver.store
        self._models = models
        self._max_attempts = max_attempts
        self._clients = ClientPool(self._store.calls, self._store.ledger)
        self._stop_event = Event()
        self._prefetched_cells: set[Cell] = set()

    def execute_cells(self, cells: Sequence[Cell]) -> Iterator[CellOutcome]:
        """Compute the cells that are not current. One cell's failure does not affect the others."""
        self._resolver.invalidate_missing_cells()
        endpoint_cells: list[Cell] = []
        local_cells: list[Cell] = []
        for cell in cells:
            if stored := self._resolver.find_cell(cell):
                yield CellOutcome(cell, "reused", stored)
            elif missing_inputs := self._resolver.list_missing_inputs(cell):
                cause = f"it needs {missing_inputs[0]}, which is missing or outdated. Materialize that first."
                yield CellOutcome(cell, "blocked", error=UserError(cause))
            else:
                (endpoint_cells if cell.endpoints and not cell.base else local_cells).append(cell)
        # Cells with the same weights are adjacent, so that each model is loaded once.
        local_cells.sort(key=lambda cell: str(cell.base or ""))
        with (
            show_progress(cells[0].asset.name) as progress,
            self._execute_in_threads(endpoint_cells) as endpoint_outcomes,
        ):
            local_outcomes = (
                self._execute_cell(cell, local_cells[index + 1 :]) for index, cell in enumerate(local_cells)
            )
            for index, outcome in enumerate(chain(local_outcomes, endpoint_outcomes)):
                progress(max(index + 1, len(self._prefetched_cells)), len(local_cells) + len(endpoint_cells))
                yield outcome

    @contextmanager
    def _execute_in_threads(self, cells: list[Cell]) -> Iterator[Iterator[CellOutcome]]:
        """Give each endpoint its own thread pool, so that a slow endpoint does not delay the others."""
        names = [str(cell.endpoints[0].identity) for cell in cells]
        pools = {
            name: ThreadPoolExecutor(max(2, MAX_ENDPOINT_THREADS // len(set(names)))) for name in set(names)
        }
        futures = [
            pools[name].submit(self._execute_cell, cell, []) for name, cell in zip(names, cells, strict=True)
        ]
        try:
            yield (future.result() for future in as_completed(futures))
        finally:
            self._stop_event.set()
            for future in futures:
                future.cancel()
            self._clients.stop()
            for pool in pools.values():
                pool.shutdown()
            self._clients.close()

    def _execute_cell(self, cell: Cell, next_cells: list[Cell]) -> CellOutcome:
        """Wait while another run holds the cell's lock, so that no cell is paid for twice."""
        try:
            while True:
                with self._store.get_attempts(cell.asset.name, cell.key).try_lock_cell() as is_acquired:
                    if is_acquired:
                        return self._execute_locked_cell(cell, next_cells)
                if cell.base:
                    # The run that holds the lock may be waiting for this process's GPU.
                    self._models.release_weights()
                if self._stop_event.wait(LOCK_POLL_SECONDS):
                    raise UserError("The run was stopped.")
        except Exception as error:
            # The frames may reference the weights, which must be freed before the next model is loaded.
            cause: BaseException | None = error
            while cause:
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__cause__
            return CellOutcome(cell, "failed", error=error)

    def _execute_locked_cell(self, cell: Cell, next_cells: list[Cell]) -> CellOutcome:
        fingerprint_inputs = self._resolver.build_fingerprint_inputs(cell)
        if fingerprint_inputs and (stored := self._store.find_cell(fingerprint_inputs)):
            return CellOutcome(cell, "reused", stored)
        attempts = self._store.get_attempts(cell.asset.name, cell.key)
        failures = self._resolver.get_failures(cell)
        if failures.count >= self._max_attempts:
            raise UserError(failures.max_attempts_message)

        def record_failure(cause: str) -> None:
            attempts.record_failures(
                self._resolver.compute_retry_key(cell), Failures(failures.count + 1, cause)
            )

        # Recorded in advance, because the process is killed if the cell exhausts the memory.
        record_failure(INTERRUPTED_CAUSE)
        try:
            outcome = self._compute_cell(cell, next_cells)
        except Exception as error:
            with suppress(OSError):
                record_failure(_format_error(error))
            raise
        attempts.clear_failures()
        return outcome

    def _compute_cell(self, cell: Cell, next_cells: list[Cell]) -> CellOutcome:
        start_time = time.time()
        with self._store.create_staging_directory() as directory:
            context = self._build_context(cell, directory)
            fingerprint_inputs = self._resolver.build_fingerprint_inputs(cell)
            assert fingerprint_inputs is not None
            # Building the context pinned the models, so the cell may now resolve to a stored one.
            if stored := self._store.find_cell(fingerprint_inputs):
                return CellOutcome(cell, "reused", stored)
            self._prefetch_generations(context, [cell, *next_cells])
            cell.asset.compute_cell(cell, context)
            if self._resolver.build_fingerprint_inputs(cell) != fingerprint_inputs:
                names = [file.name for value in cell.settings.values() for file in list_setting_files(value)]
                raise UserError(
                    f"{' or '.join(names) or 'A file of its model'} changed during the computation. "
                    "The result was discarded. Run `personascope run` again."
                )
            models = context.models.values()
            caveats = context.caveats + [caveat for model in models for caveat in model.caveats]
            metadata = context.metadata | _merge_model_metadata(models)
            metadata |= {"started": start_time, "seconds": round(time.time() - start_time, 3)}
            metadata["versions"] = _get_library_versions()
            stored = self._store.commit_cell(directory, fingerprint_inputs, caveats, metadata)
            return CellOutcome(cell, "computed", stored)

    def _build_context(self, cell: Cell, directory: Path) -> CellContext:
        models = {role: self._build_model(spec) for role, spec in cell.model_specs.items()}
        inputs = list(filter(None, map(self._resolver.find_cell, cell.inputs)))
        return CellContext(
            cell.key, inputs, models, directory, self._models.resolve_device, self._store.ledger
        )

    def _build_model(self, spec: ModelSpec) -> ChatModel:
        if spec.endpoint:
            return EndpointModel(spec.endpoint, spec.endpoint.system, self._clients)
        return LocalModel(
            self._resolver.pin_model(spec, self._models),
            system=spec.settings.system,
            resource=self._models,
            calls_directory=self._store.calls,
            blocks_to_load=partial(self._graph.count_required_blocks, spec),
        )

    def _prefetch_generations(self, context: CellContext, cells: list[Cell]) -> None:
        """Generate for the consecutive `cells` of one model in one batch, since small batches are slow."""
        if not (cells[0].asset.prefetch and cells[0].base) or cells[0] in self._prefetched_cells:
            return
        requests: list[Generate] = []
        # An error here is raised again by the cell that it belongs to, and reported there.
        with suppress(Exception):
            for cell in cells:
                cell_context = self._build_context(cell, context.directory)
                is_same_model = cell_context.local_model.pinned_model == context.local_model.pinned_model
                if not is_same_model or len(requests) >= PREFETCH_BATCH_SIZE:
                    break
                self._prefetched_cells.add(cell)
                requests += cell.asset.list_generations(cell, cell_context)
            context.local_model.prefetch_generations(requests)


def _merge_model_metadata(models: Iterable[ChatModel]) -> dict[str, Any]:
    """Add up the counts of a cell's models. A total is None if any model's count is unknown."""
    merged: dict[str, Any] = {}
    for name, value in (item for model in models for item in model.metadata.items()):
        if name not in merged or isinstance(value, str):
            merged[name] = value
        else:
            merged[name] = None if None in (merged[name], value) else merged[name] + value
    return merged


@cache
def _get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def _format_error(error: Exception | None) -> str:
    return str(error) if isinstance(error, UserError | EngineError) else f"{type(error).__name__}: {error}"
