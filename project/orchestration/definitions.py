"""Builds the Dagster definitions of a pipeline."""

import os

import dagster as dg

from personascope.assets.core.dagster_assets import build_asset
from personascope.assets.core.lineage import Lineage
from personascope.resources.models.resource import ModelResource

from ..pipeline import Pipeline
from .report_server import URL_VARIABLE
from .resources import build_resources
from .schedule import build_schedule
from .staleness import build_staleness_definitions


def build_definitions(pipeline: Pipeline) -> dg.Definitions:
    lineage = Lineage(pipeline.graph)
    checks, sensor = build_staleness_definitions(pipeline, lineage)
    url = os.getenv(URL_VARIABLE)
    metadata = {"report": {"open the report": dg.MetadataValue.url(url)}} if url else {}
    return dg.Definitions(
        assets=[
            build_asset(asset, pipeline.graph, lineage, metadata=metadata.get(asset.name))
            for asset in pipeline.graph.assets
        ],
        asset_checks=[checks],
        schedules=[build_schedule(pipeline)],
        sensors=[sensor],
        resources=build_resources(pipeline, ModelResource()),
        # In another process, each step would load its model again.
        executor=dg.in_process_executor,
    )
