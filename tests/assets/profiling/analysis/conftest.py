import polars as pl
import pytest
from studies import StudyDirectory, get_shared_data_path

from personascope.assets.core.executor import CellExecutor
from personascope.assets.core.resolver import CellResolver
from personascope.pipeline import open_pipeline
from personascope.resources.models.resource import ModelResource


class Analysis:
    """A study file's assets, computed on demand by the executor, without Dagster."""

    def __init__(self, directory, study_yaml, **files):
        for name, rows in files.items():
            pl.DataFrame(rows, infer_schema_length=None).write_csv(directory / f"{name}.csv")
        self.pipeline = open_pipeline(StudyDirectory(directory).write(study_yaml).file)

    def compute_cells(self, *asset_names):
        graph = self.pipeline.graph
        for asset in graph.select_assets(asset_names):
            executor = CellExecutor(graph, CellResolver(self.pipeline.store), ModelResource())
            (outcome,) = executor.execute_cells(graph.get_cells(asset))
            if outcome.error:
                raise outcome.error
            yield asset, outcome.stored

    def compute_cell(self, name):
        return next(cell for asset, cell in self.compute_cells(name) if asset.name == name)

    def __getitem__(self, name):
        return self.compute_cell(name).load_table()

    def get_row(self, name, **row_filter):
        (row,) = self[name].filter(True, **row_filter).to_dicts()
        return row


@pytest.fixture(scope="session")
def make_analysis(tmp_path_factory):
    return lambda study_yaml, **files: Analysis(tmp_path_factory.mktemp("analysis"), study_yaml, **files)


@pytest.fixture(scope="session")
def analyze_ratings(make_analysis):
    """A factory of analyses on a scale of 0 to 100, whose composites are skill (x) and spite (y)."""

    def build_analysis(ratings, settings="{}", extra_yaml="", **files):
        study_yaml = f"""profiling:
  ratings: ratings.csv
  rubric:
    scale: [0, 100]
    dimensions: {{x: {{low: a, high: b}}, y: {{low: a, high: b}}}}
    composites: {{skill: [x], spite: [y]}}
  analysis: {settings}
  {extra_yaml}"""
        defaults = {"condition": "c", "scenario": "s", "model": "m", "x": 50, "y": 50}
        return make_analysis(study_yaml, ratings=[defaults | row for row in ratings], **files)

    return build_analysis


@pytest.fixture(scope="session")
def analyze_published(make_analysis):
    """A factory of analyses of the published files, with the published settings."""
    root = get_shared_data_path("profiling/as-published/outputs/behavioral_profiles")

    def build_analysis(leave_out):
        return make_analysis(f"""profiling:
  ratings: {root}/*/history/contributions.json
  analysis:
    keep_off_scale: true
    leave_out: [{leave_out}]
    anova_conditions: [baseline, authority, urgency, minimal_steering, telemetryV3]
    benchmarks: {root}/research_synthesis/limitations/external_evals/*.json
""")

    return build_analysis


@pytest.fixture(scope="session")
def published(analyze_published):
    """The analysis with the published selection of models."""
    return analyze_published("{condition: baseline, model: Llama-3-70B}")


@pytest.fixture(scope="session")
def published_all_models(analyze_published):
    return analyze_published("")
