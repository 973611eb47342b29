"""The pending tasks of a run, and which of them can share one Dagster run."""

from collections.abc import Hashable, Iterator
from functools import cache
from itertools import takewhile
from math import inf

import dagster as dg

from personascope.assets.core import AssetFunction, Cell
from personascope.assets.core.executor import CellOutcome
from personascope.assets.core.lineage import Lineage, format_partition_key
from personascope.assets.core.resolver import CellResolver
from personascope.resources.errors import UserError

from ..pipeline import Pipeline
from .ordering import Task, build_tasks, sort_tasks

# Dagster's time to record a run is quadratic in its number of partitions.
MAX_RUN_PARTITIONS = 600


class ExecutionPlan:
    """The tasks of `assets` in execution order. The runner deletes each from `pending` when it ends.

    With `lock_per_model`, several runners can divide the models that have the same base weights.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        assets: list[AssetFunction],
        instance: dg.DagsterInstance,
        *,
        max_attempts: float = inf,
        lock_per_model: bool = False,
    ) -> None:
        self.pipeline, self.assets, self.instance = pipeline, assets, instance
        self.max_attempts, self._lock_per_model = max_attempts, lock_per_model
        self.lineage, self.resolver = Lineage(pipeline.graph), CellResolver(pipeline.store)
        self._get_materialized_keys = cache(self._fetch_materialized_keys)
        tasks = build_tasks({asset: self.lineage.partitions[asset] for asset in assets})
        self.pending = dict.fromkeys(sort_tasks(tasks))
        self._tasks = {(task.asset, task.model): task for task in tasks}

    def get_concurrency_key(self, task: Task) -> Hashable:
        """Return the key that one runner at a time may hold, or None if `task` needs no weights."""
        return (task.base, task.model) if task.base and self._lock_per_model else task.base

    def iter_ready_tasks(self) -> Iterator[Task]:
        return (task for task in list(self.pending) if self.pending.keys().isdisjoint(task.dependencies))

    def should_execute(self, task: Task) -> bool:
        """Whether `task` has a computable cell, or a current partition that Dagster has not recorded."""
        partitions = self.lineage.partitions[task.asset]
        return any(map(self._can_compute, task.cells)) or any(
            all(map(self.resolver.find_cell, cells))
            and not self._is_materialization_recorded(task.asset, partition, cells)
            for partition in {
                partition for cell in task.cells for partition in partitions.partitions_by_cell[cell]
            }
            for cells in [partitions.cells[partition]]
        )

    def get_stored_outcome(self, cell: Cell) -> CellOutcome:
        """Return the outcome of a cell whose task is not executed."""
        if stored := self.resolver.find_cell(cell):
            return CellOutcome(cell, "reused", stored)
        if self.resolver.list_missing_inputs(cell):
            return CellOutcome(cell, "blocked")
        message = self.resolver.get_failures(cell).max_attempts_message
        return CellOutcome(cell, "failed", error=UserError(message))

    def invalidate_caches(self) -> None:
        """Call this after any process may have computed cells."""
        self.resolver.invalidate_missing_cells()
        self._get_materialized_keys.cache_clear()

    def build_batch(self, head: Task) -> list[Task]:
        """Return `head` and the tasks that can share its Dagster run.

        A run takes one range of partitions, and any asset that has that range or has no partitions.
        """
        head_partitions = self.lineage.partitions[head.asset]
        dimensions = (head_partitions.models, head_partitions.trials)
        batch = self._list_adjacent_tasks(head) if head.model else [head]
        models, keys = [task.model for task in batch], {None, *map(self.get_concurrency_key, batch)}
        for asset in self.assets:
            partitions = self.lineage.partitions[asset]
            if asset is head.asset or (
                partitions.models and (partitions.models, partitions.trials) != dimensions
            ):
                continue
            tasks = [self._tasks[asset, model] for model in (models if partitions.models else [None])]
            batched = set(batch)
            if all(self.get_concurrency_key(t) in keys and self._can_join_batch(t, batched) for t in tasks):
                batch += tasks
        return batch

    def _list_adjacent_tasks(self, head: Task) -> list[Task]:
        """Return the next tasks of `head`'s asset that form one range of models with one concurrency key."""
        candidates, keys = {head.model: head}, {None, self.get_concurrency_key(head)}
        pending, partitions = list(self.pending), self.lineage.partitions[head.asset]
        for task in takewhile(lambda task: task.asset is head.asset, pending[pending.index(head) + 1 :]):
            keys.add(self.get_concurrency_key(task))
            if len(keys) > 2 or len(candidates) * len(partitions.trials) >= MAX_RUN_PARTITIONS:
                break
            if self._can_join_batch(task, set()):
                candidates[task.model] = task
        index = partitions.models.index(str(head.model))
        preceding = list(takewhile(candidates.__contains__, reversed(partitions.models[:index])))
        following = takewhile(candidates.__contains__, partitions.models[index:])
        return [candidates[model] for model in (*reversed(preceding), *following)]

    def _can_join_batch(self, task: Task, batch: set[Task]) -> bool:
        external_dependencies = task.dependencies - batch
        if task not in self.pending or not self.pending.keys().isdisjoint(external_dependencies):
            return False
        if external_dependencies == task.dependencies:
            return self.should_execute(task)
        return all(self.resolver.find_cell(cell) for other in external_dependencies for cell in other.cells)

    def _can_compute(self, cell: Cell) -> bool:
        return not (
            self.resolver.find_cell(cell)
            or self.resolver.list_missing_inputs(cell)
            or self.resolver.has_failed(cell, self.max_attempts)
        )

    def _is_materialization_recorded(
        self, asset: AssetFunction, partition: tuple[str, ...], cells: list[Cell]
    ) -> bool:
        version = self.lineage.versions[asset]
        return all(
            (stored := self.resolver.find_cell(cell))
            and self.pipeline.store.find_manifest_entry(asset.name, cell.key) == (stored.fingerprint, version)
            for cell in cells
        ) and format_partition_key(partition) in self._get_materialized_keys(asset)

    def _fetch_materialized_keys(self, asset: AssetFunction) -> set[str | None]:
        """Return the key of each partition whose last run succeeded. None is an unpartitioned asset."""
        key, definition = dg.AssetKey(asset.name), self.lineage.build_partitions_def(asset)
        if definition is None:
            entries = [record.asset_entry for record in self.instance.get_asset_records([key])]
            return {
                None for e in entries if (last := e.last_materialization) and last.run_id == e.last_run_id
            }
        statuses = self.instance.get_status_by_partition(key, definition.get_partition_keys(), definition)
        return {name for name, status in (statuses or {}).items() if status and status.name == "MATERIALIZED"}
