"""The scheduled backfill. Each tick and each run reads the study file again, so an edit needs no restart."""

import os
from collections.abc import Iterator, Sequence

import dagster as dg

from personascope.assets.core.executor import CellOutcome
from personascope.resources.errors import UserError, format_count
from personascope.resources.models.resource import ModelResource
from personascope.resources.storage.store import Store

from ..pipeline import Pipeline, open_pipeline
from .event_log import use_persistent_connections
from .execution_plan import ExecutionPlan
from .instance import BACKFILL_JOB, IN_PROGRESS_STATUSES, fail_dead_runs
from .progress import format_progress, format_status_counts
from .runner import Runner

SCHEDULE_VARIABLE = "PERSONASCOPE_SCHEDULE"


def build_schedule(pipeline: Pipeline) -> dg.ScheduleDefinition:
    @dg.op(description="Does what `personascope run` does. The assets are materialized in separate runs.")
    def update_study(
        context: dg.OpExecutionContext, models: ModelResource, store: dg.ResourceParam[Store]
    ) -> None:
        def log_outcomes(outcomes: list[CellOutcome]) -> None:
            for line in format_progress(outcomes):
                context.log.info(line)

        current_pipeline = open_pipeline(pipeline.file)
        with use_persistent_connections(context.instance) as instance:
            outcomes = Runner(_build_plan(current_pipeline, instance), models, log_outcomes).execute_plan()
        context.log.info(format_status_counts(outcomes))
        if not all(outcome.stored for outcome in outcomes):
            raise dg.Failure(format_status_counts(outcomes))

    @dg.job(name=BACKFILL_JOB, description="Computes the missing and outdated cells, then their tables.")
    def backfill() -> None:
        update_study()

    def evaluate_tick(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        try:
            yield from plan_tick(open_pipeline(pipeline.file), context.instance)
        except (UserError, OSError) as error:
            yield dg.SkipReason(f"The study file cannot be read, so nothing was started. {error}")

    try:
        return dg.ScheduleDefinition(
            name="scheduled_backfill",
            description="Keeps the study's tables current. It can spend money, so it is stopped by default.",
            job=backfill,
            cron_schedule=pipeline.schedule.cron,
            execution_timezone=pipeline.schedule.timezone,
            execution_fn=evaluate_tick,
            default_status=dg.DefaultScheduleStatus["RUNNING" if os.getenv(SCHEDULE_VARIABLE) else "STOPPED"],
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise UserError(f"{pipeline.file}: in schedule: {error}") from None


def plan_tick(pipeline: Pipeline, instance: dg.DagsterInstance) -> Sequence[dg.RunRequest | dg.SkipReason]:
    fail_dead_runs(instance, pipeline.store)
    unfinished = dg.RunsFilter(
        job_name=BACKFILL_JOB, statuses=[dg.DagsterRunStatus.QUEUED, *IN_PROGRESS_STATUSES]
    )
    if (idle_count := pipeline.schedule.workers - instance.get_runs_count(unfinished)) <= 0:
        return [dg.SkipReason("The last backfill is still running.")]
    plan = _build_plan(pipeline, instance)
    if any(map(plan.should_execute, plan.pending)):
        return [dg.RunRequest() for _ in range(idle_count)]
    outcomes = [plan.get_stored_outcome(cell) for task in plan.pending for cell in task.cells]
    if not (failed := [outcome for outcome in outcomes if outcome.status == "failed"]):
        return [dg.SkipReason(f"All {len(outcomes)} cells are current.")]
    blocked_count = sum(outcome.status == "blocked" for outcome in outcomes)
    summary = f"{format_count(len(failed), 'cell')} reached the limit of attempts, blocking {blocked_count}."
    return [dg.SkipReason(f"{summary} {failed[0].message}")]


def _build_plan(pipeline: Pipeline, instance: dg.DagsterInstance) -> ExecutionPlan:
    settings = pipeline.schedule
    assets = pipeline.graph.select_assets(settings.select)
    return ExecutionPlan(
        pipeline, assets, instance, max_attempts=settings.attempts, lock_per_model=settings.workers > 1
    )
