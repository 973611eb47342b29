"""The Dagster resources of a pipeline."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from personascope.resources.models.resource import ModelResource
from personascope.resources.storage.locks import hold_liveness_lock
from personascope.resources.storage.store import Store

from ..pipeline import Pipeline
from .instance import get_run_lock_path


def build_resources(pipeline: Pipeline, models: ModelResource) -> dict[str, Any]:
    @dg.resource(description="The results directory. It holds the run's liveness lock.")
    def store(context: dg.InitResourceContext) -> Iterator[Store]:
        pipeline.store.initialize_directory()
        if pipeline.file:
            pipeline.store.register_study_file(pipeline.file)
        with hold_liveness_lock(get_run_lock_path(pipeline.store, str(context.run and context.run.run_id))):
            yield pipeline.store

    return {"models": models, "store": store}
