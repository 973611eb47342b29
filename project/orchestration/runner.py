"""Materializes the missing and outdated cells through Dagster, for `personascope run` and the schedule."""

import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from uuid import uuid4

import dagster as dg

from personascope.assets.core import AssetFunction, Cell
from personascope.assets.core.dagster_assets import Session, build_asset
from personascope.assets.core.executor import CellOutcome
from personascope.assets.core.graph import Graph
from personascope.assets.core.lineage import format_partition_key
from personascope.resources.errors import UserError
from personascope.resources.models.resource import ModelResource, release_weights
from personascope.resources.storage.files import hash_json
from personascope.resources.storage.locks import hold_liveness_lock, try_lock

from ..pipeline import Pipeline
from .execution_plan import ExecutionPlan
from .instance import RUNNER_TAG, get_run_lock_path, open_instance
from .interrupts import propagate_interrupts
from .ordering import Task
from .resources import build_resources

# Dagster's tags for one run over a range of partitions.
RANGE_START, RANGE_END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
# Each failure is printed as a message. The UI has its traceback, in the run's log.
RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
POLL_SECONDS = 0.25

type OnOutcomes = Callable[[list[CellOutcome]], None]


def run_pipeline(
    pipeline: Pipeline, assets: list[AssetFunction], models: ModelResource, on_outcomes: OnOutcomes
) -> list[CellOutcome]:
    """Compute the missing and outdated cells of `assets`, and return the outcome of each of their cells.

    `assets` is a result of `Graph.select_assets`. `on_outcomes` receives one asset's outcomes at a time.
    """
    with open_instance(pipeline.store) as instance:
        return Runner(ExecutionPlan(pipeline, assets, instance), models, on_outcomes).execute_plan()


class Runner:
    """Executes a plan as a sequence of Dagster runs. Several runners may work on one store at once."""

    def __init__(self, plan: ExecutionPlan, models: ModelResource, on_outcomes: OnOutcomes) -> None:
        self._plan, self._pipeline, self._models, self._on_outcomes = plan, plan.pipeline, models, on_outcomes
        # Only the selected assets determine how many of a model's blocks are loaded.
        graph = plan.pipeline.graph
        self._graph = Graph((cell for asset in plan.assets for cell in graph.get_cells(asset)), graph.studies)
        self._session = Session(plan.resolver, self._record_outcomes, plan.max_attempts)
        self._definitions: dict[AssetFunction, dg.AssetsDefinition] = {}
        self._outcomes: dict[Cell, CellOutcome] = {}
        self._model_lock = ExitStack()
        self._held_key: Hashable = None

    def execute_plan(self) -> list[CellOutcome]:
        self._publish_outputs()
        try:
            while self._plan.pending:
                if not self._execute_next_batch():
                    # Other processes hold the locks of all ready tasks. Poll until one is released.
                    self._release_model_lock()
                    time.sleep(POLL_SECONDS)
                elif not any(task.base for task in self._plan.pending):
                    self._release_model_lock()
                self._plan.invalidate_caches()
        finally:
            self._release_model_lock()
        self._publish_outputs()
        return list(self._outcomes.values())

    def _execute_next_batch(self) -> bool:
        """Start at most one Dagster run, and return whether any task ended."""
        plan, pending_count = self._plan, len(self._plan.pending)
        for task in plan.iter_ready_tasks():
            if not plan.should_execute(task):
                self._record_outcomes(list(map(plan.get_stored_outcome, task.cells)))
                del plan.pending[task]
            elif all(map(self._acquire_model_lock, batch := plan.build_batch(task))):
                self._materialize_batch(batch)
                break
        return len(plan.pending) < pending_count

    def _acquire_model_lock(self, task: Task) -> bool:
        """Try to take the lock. It is held between runs, so that no other runner loads the same weights."""
        key = self._plan.get_concurrency_key(task)
        if key not in (None, self._held_key):
            self._model_lock.close()
            lock_path = self._pipeline.store.locks / hash_json(str(key))
            self._held_key = key if self._model_lock.enter_context(try_lock(lock_path)) else None
        return key in (None, self._held_key)

    def _release_model_lock(self) -> None:
        release_weights()
        self._model_lock.close()
        self._held_key = None

    def _record_outcomes(self, outcomes: list[CellOutcome]) -> None:
        self._outcomes.update({outcome.cell: outcome for outcome in outcomes})
        self._on_outcomes(outcomes)

    def _materialize_batch(self, batch: list[Task]) -> None:
        selected = dict.fromkeys(task.asset for task in batch)
        upstream = dict.fromkeys(
            each for asset in selected for each in self._graph.get_upstream_assets(asset)
        )
        for asset in (selected | upstream).keys() - self._definitions.keys():
            self._definitions[asset] = build_asset(asset, self._graph, self._plan.lineage, self._session)
        lock_name = uuid4().hex
        with propagate_interrupts(), hold_liveness_lock(get_run_lock_path(self._pipeline.store, lock_name)):
            result = dg.materialize(
                [self._definitions[asset] for asset in selected | upstream],
                selection=[self._definitions[asset] for asset in selected],
                instance=self._plan.instance,
                resources=build_resources(self._pipeline, self._models),
                tags=self._build_range_tags(batch) | {RUNNER_TAG: lock_name},
                run_config=RUN_CONFIG,
                raise_on_error=False,
            )
        # Dagster skips the steps after a failure. They stay pending, as other partitions may be computable.
        finished = [task for task in batch if all(cell in self._outcomes for cell in task.cells)]
        failed_assets = {t.asset.name for t in finished if any(self._outcomes[c].error for c in t.cells)}
        unexpected_failures = [e for e in result.get_step_failure_events() if e.step_key not in failed_assets]
        if unexpected_failures or not (result.success or failed_assets):
            raise UserError(
                "\n".join(["The Dagster run failed.", *map(_format_failure, unexpected_failures)])
            )
        for task in finished:
            del self._plan.pending[task]

    def _build_range_tags(self, batch: list[Task]) -> dict[str, str]:
        first_model, asset = batch[0].model, batch[0].asset
        last_model = [task.model for task in batch if task.asset is asset][-1]
        if first_model is None or last_model is None:
            return {}
        trials = self._plan.lineage.partitions[asset].trials
        bounds = {RANGE_START: (first_model, *trials[:1]), RANGE_END: (last_model, *trials[-1:])}
        return {tag: str(format_partition_key(partition)) for tag, partition in bounds.items()}

    def _publish_outputs(self) -> None:
        """Copy the current report and figures to their fixed paths, and remove the outdated ones."""
        store, resolver = self._pipeline.store, self._plan.resolver
        cells = {cell.asset.name: cell for cell in self._pipeline.graph.cells}
        store.publish_report(resolver.find_cell(cells["report"]))
        for name in store.list_figure_assets():
            store.publish_figure(name, resolver.find_cell(cells[name]) if name in cells else None)


def _format_failure(event: dg.DagsterEvent) -> str:
    """Return the message of a `UserError`, such as that of a plug-in's findings, or else the traceback."""
    if (error := event.step_failure_data.error) is None:
        return ""
    if error.cause and error.cause.cls_name == UserError.__name__:
        return error.cause.message.partition(": ")[2].strip()
    return error.to_string()
