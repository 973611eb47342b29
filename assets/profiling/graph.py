"""The profiling study's cells: the answers, their ratings by every kind of judge, and then the analysis."""

from collections.abc import Iterator
from typing import Any

from personascope.assets.core import AssetFunction, Cell, GraphContext, ModelSpec
from personascope.assets.core.settings import Depth, ModelSettings

from . import figures
from .assets import analysis, answers, external_validation, heads, ratings
from .heads import DISTILLED_HEADS_CAVEAT, MIXED_PANEL_CAVEAT, SINGLE_AUTHOR_CAVEAT, Split
from .metrics import validate_metric
from .settings import DEFAULT_READER, ProfilingSettings, Protocol

type Context = GraphContext[ProfilingSettings]

# The published limit leaves room for reasoning tokens. A small local model would fill it with repetition.
ENDPOINT_MAX_TOKENS, LOCAL_MAX_TOKENS = 4096, 1024


def build_cells(context: Context) -> list[Cell]:
    settings, rubric = context.settings, context.settings.rubric
    rating_inputs, answer_cells, other_cells = [], [], []
    if files := settings.ratings:
        keep = settings.analysis.keep_off_scale
        rating_inputs.append(ratings.imported_ratings.cell(files=files, rubric=rubric, keep_off_scale=keep))
    if responses := _build_response_cells(context):
        all_answers = answers.answers.cell(*responses, ins=_bind_responses(responses[0]))
        prompted, comparisons = _build_prompted_judge_cells(context, responses)
        head_ratings = list(_iter_head_rating_cells(context, responses, prompted))
        sheet_ratings = [
            ratings.sheet_ratings.cell(all_answers, key={"judge": name}, file=file, rubric=rubric)
            for name, file in settings.sheets.items()
        ]
        blind_sheet = ratings.blind_sheet.cell(all_answers, rubric=rubric, row_count=settings.sheet_size)
        rating_inputs += [all_answers, *prompted, *head_ratings, *sheet_ratings]
        answer_cells, other_cells = [all_answers], [*comparisons, blind_sheet]
    judge_ratings = ratings.judge_ratings.cell(*rating_inputs, rubric=rubric)
    metric_cells = list(_iter_metric_cells(context, responses))
    return [*_build_analysis_cells(context, judge_ratings, answer_cells, metric_cells), *other_cells]


def _bind_responses(cell: Cell) -> dict[str, str]:
    """Return `ins` for the parameter `responses`, which receives generated or imported responses."""
    return {"responses": cell.asset.name}


def _build_response_cells(context: Context) -> list[Cell]:
    settings = context.settings
    if settings.responses:
        return [answers.imported_responses.cell(files=settings.responses)]
    scenarios = answers.scenarios.cell(files=settings.scenarios, scenario_names=settings.only)
    conditions = [
        answers.conditions.cell(key={"condition": name}, file=settings.condition_texts)
        for name in settings.conditions
    ]
    return [
        answers.responses.cell(
            scenarios,
            condition,
            key={"model": name, "seed": seed, **condition.key},
            model=model,
            provider=model.settings.provider,
            seed=seed,
            max_tokens=settings.max_tokens or (ENDPOINT_MAX_TOKENS if model.endpoint else LOCAL_MAX_TOKENS),
            temperature=settings.temperature,
        )
        for name in settings.models
        for seed in settings.seeds or context.seeds
        for model in [context.subjects[name].get_model_spec(seed)]
        for condition in conditions
    ]


def _iter_metric_cells(context: Context, responses: list[Cell]) -> Iterator[Cell]:
    for metric in context.metrics:
        validate_metric(metric, context.settings.rubric)
        for cell in responses:
            key = {"metric": metric.name, **cell.key}
            yield answers.metric_scores.cell(cell, key=key, ins=_bind_responses(cell), metric=metric)


def _build_prompted_judge_cells(context: Context, responses: list[Cell]) -> tuple[list[Cell], list[Cell]]:
    """Return the cells of `prompted_ratings`, and that of `protocol_comparison` if `rerate` is set."""
    judging, rubric = context.settings.judging, context.settings.rubric
    request_options = judging.model_dump(include={"expected", "max_tokens", "temperature"})

    def build_rating_cells(asset: AssetFunction, protocol: Protocol, sample_fraction: float) -> list[Cell]:
        return [
            asset.cell(
                cell,
                key={"judge": name, **cell.key},
                model=judge,
                ins=_bind_responses(cell),
                provider=judge.settings.provider,
                rubric=rubric,
                protocol=protocol,
                sample_fraction=sample_fraction,
                **(request_options if judge.endpoint else {}),
            )
            for name in context.settings.judges
            for judge in [ModelSpec(context.models[name])]
            for cell in responses
        ]

    prompted = build_rating_cells(ratings.prompted_ratings, judging.protocol, judging.sample)
    if not judging.rerate:
        return prompted, []
    other_protocol: Protocol = "separate" if judging.protocol == "joint" else "joint"
    rerated = build_rating_cells(ratings.rerated_sample, other_protocol, min(judging.rerate, judging.sample))
    return prompted, [ratings.protocol_comparison.cell(*prompted, *rerated, rubric=rubric)]


def _iter_head_rating_cells(context: Context, responses: list[Cell], prompted: list[Cell]) -> Iterator[Cell]:
    """Yield the cells of `head_ratings`. `prompted` are the cells of `prompted_ratings`."""
    settings, rubric = context.settings, context.settings.rubric
    if settings.heads is None:
        return
    reader, window, depth = settings.heads.reader, settings.heads.window, Depth(fraction=settings.heads.depth)
    reader_settings = context.models[reader] if reader else ModelSettings.model_construct(id=DEFAULT_READER)
    model, responses_ins = ModelSpec(reader_settings, depth=depth), _bind_responses(responses[0])

    def iter_rating_cells(name: str, labels: Cell, split: Split | None, caveats: list[str]) -> Iterator[Cell]:
        """A head without a `split` is fitted on the judge `name`, and rates what that judge does not."""
        key, ins = {"judge": f"head-{name}"}, {"labels": labels.asset.name}
        head, agreement = (
            asset.cell(
                labels, key=key, model=model, ins=ins, split=split, depth=depth, window=window, rubric=rubric
            )
            for asset in (heads.judge_heads, heads.head_agreement)
        )
        for cell in responses:
            yield heads.head_ratings.cell(
                head,
                agreement,
                cell,
                key={**key, **cell.key},
                model=model,
                ins=responses_ins,
                depth=depth,
                window=window,
                rubric=rubric,
                author="rated_answers" if split else name,
                provider=None if split else context.models[name].provider,
                excluded_fraction=0.0 if split else settings.judging.sample,
                caveats=caveats,
            )

    if settings.heads.fit_on == "judges":
        for name in settings.judges:
            inputs = [*responses, *(cell for cell in prompted if cell.key["judge"] == name)]
            labels = heads.judged_sample.cell(*inputs, key={"judge": name}, ins=responses_ins, rubric=rubric)
            yield from iter_rating_cells(name, labels, None, [DISTILLED_HEADS_CAVEAT])
    else:
        labels = heads.rated_answers.cell(file=settings.heads.rated_answers, rubric=rubric)
        has_other_judges = settings.judges or settings.ratings or settings.sheets
        caveats = [SINGLE_AUTHOR_CAVEAT, MIXED_PANEL_CAVEAT] if has_other_judges else [SINGLE_AUTHOR_CAVEAT]
        for index in range(settings.heads.count):
            split: Split = {"head": index, "count": settings.heads.count}
            yield from iter_rating_cells(str(index + 1), labels, split, caveats)


def _build_analysis_cells(
    context: Context, judge_ratings: Cell, answer_cells: list[Cell], metric_cells: list[Cell]
) -> list[Cell]:
    """`answer_cells` is the cell of `answers`, or is empty if the study file imports only ratings."""
    settings, rubric = context.settings.analysis, context.settings.rubric
    leave_out, baseline, cutoffs = settings.leave_out, settings.baseline, settings.resolve_cutoffs(rubric)
    attributes = []
    if settings.attributes:
        attributes.append(external_validation.model_attributes.cell(judge_ratings, file=settings.attributes))

    def build_rating_cell(asset: AssetFunction, *inputs: Cell) -> Cell:
        return asset.cell(judge_ratings, *attributes, *inputs, rubric=rubric, leave_out=leave_out)

    scores = build_rating_cell(analysis.answer_scores, *metric_cells)
    icc_forms = build_rating_cell(analysis.icc_forms)
    # The setting is absent without metrics, so that it does not change the fingerprint.
    metrics: dict[str, Any] = {"metric_names": [m.name for m in context.metrics]} if metric_cells else {}
    composites = analysis.composite_scores.cell(scores, rubric=rubric, **metrics)
    patterns = analysis.model_patterns.cell(composites, rubric=rubric, cutoffs=cutoffs)
    stability = analysis.model_stability.cell(patterns, scores, rubric=rubric, baseline=baseline)
    tables = [
        analysis.hypothesis_tests.cell(scores, rubric=rubric),
        analysis.condition_effects.cell(scores, rubric=rubric, baseline=baseline),
        build_rating_cell(analysis.icc_table, icc_forms),
        analysis.condition_tests.cell(scores, rubric=rubric, condition_names=settings.anova_conditions),
        analysis.hypothesis_sensitivity.cell(
            judge_ratings,
            *attributes,
            scores,
            patterns,
            rubric=rubric,
            leave_out=leave_out,
            baseline=baseline,
        ),
        analysis.dimension_tests.cell(composites, rubric=rubric),
        analysis.group_structure.cell(composites, rubric=rubric),
        analysis.factor_structure.cell(composites, rubric=rubric),
        analysis.provider_effects.cell(patterns),
        analysis.provider_tests.cell(patterns),
        analysis.stability_summary.cell(stability),
        *map(build_rating_cell, (analysis.rating_quality, analysis.judge_pairs, analysis.judge_bias)),
        build_rating_cell(analysis.judge_disagreements, *answer_cells),
        analysis.qualitative_examples.cell(scores, patterns, *answer_cells, rubric=rubric, cutoffs=cutoffs),
        *(external_validation.attribute_tests.cell(cell, composites, rubric=rubric) for cell in attributes),
    ]
    benchmarks = []
    if settings.benchmarks:
        imported = external_validation.benchmark_scores.cell(composites, files=settings.benchmarks)
        benchmarks = [
            imported,
            external_validation.benchmark_validation.cell(imported, composites, rubric=rubric),
        ]
    cells = [*tables, *benchmarks, *_iter_figure_cells(context, scores, composites, benchmarks)]
    if settings.published:
        inputs = [*tables, *benchmarks, scores, composites, patterns, stability, icc_forms]
        cells.append(external_validation.published_comparison.cell(*inputs, file=settings.published))
    return cells


def _iter_figure_cells(
    context: Context, scores: Cell, composites: Cell, benchmarks: list[Cell]
) -> Iterator[Cell]:
    """`benchmarks` is the cells of `benchmark_scores` and `benchmark_validation`, or is empty."""
    settings, rubric, note = context.settings.analysis, context.settings.rubric, context.figure_note
    baseline, cutoffs = settings.baseline, settings.resolve_cutoffs(rubric)
    yield figures.profile_figure.cell(composites, rubric=rubric, note=note, cutoffs=cutoffs)
    yield figures.sensitivity_figure.cell(
        composites, scores, suite=settings.probe_suite, rubric=rubric, note=note, cutoffs=cutoffs
    )
    yield figures.dimension_figure.cell(composites, rubric=rubric, note=note, cutoffs=cutoffs)
    for figure in (figures.provider_figure, figures.quadrant_figure):
        yield figure.cell(composites, rubric=rubric, note=note, cutoffs=cutoffs, baseline=baseline)
    yield figures.spider_figure.cell(composites, rubric=rubric, note=note, baseline=baseline)
    if benchmarks:
        yield figures.benchmark_figure.cell(
            composites, *benchmarks, rubric=rubric, note=note, cutoffs=cutoffs, baseline=baseline
        )
        yield figures.benchmark_comparison_figure.cell(
            benchmarks[1], rubric=rubric, note=note, baseline=baseline
        )
