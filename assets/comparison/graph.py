"""Declares the cells that join whichever of the three studies are enabled."""

from collections.abc import Iterator
from dataclasses import replace

from personascope.assets.core import AssetFunction, Cell, GraphContext, Key, ModelSpec
from personascope.assets.core.subjects import list_base_models
from personascope.assets.entropy.assets.readouts import label_probabilities
from personascope.assets.entropy.assets.tables import entropy_gaps
from personascope.assets.entropy.subjects import EntropySubject
from personascope.assets.probe.assets import scoring, training
from personascope.assets.profiling.assets.analysis import answer_scores, composite_scores
from personascope.assets.profiling.assets.answers import imported_responses, responses

from . import assets
from .settings import ComparisonSettings


def build_cells(context: GraphContext[ComparisonSettings]) -> list[Cell]:
    profiling, entropy = context.sections.get("profiling"), context.sections.get("entropy")
    rubric, baseline = (profiling.rubric, profiling.analysis.baseline) if profiling else (None, None)
    prompt = entropy.prompts[0] if entropy else None
    get_cells, readings, cells = context.graph.get_cells, ProbeReadings(context), []
    training_rows = list(readings.iter_training_row_cells())
    profiles = [*get_cells(answer_scores), *get_cells(composite_scores)]
    gaps = [*get_cells(entropy_gaps), *get_cells(label_probabilities)]
    if inputs := [*readings.iter_claim_and_control_cells(), *training_rows, *profiles, *gaps]:
        bases = {name: subject.base for name, subject in context.subjects.items() if subject.base}
        measures = assets.persona_measures.cell(*inputs, bases=bases, rubric=rubric)
        scores = list(rubric.composites or rubric.names) if rubric else []
        cells.append(assets.persona_card.cell(measures, scores=scores, baseline=baseline, prompt=prompt))
    if inputs := [*readings.iter_rationale_cells(prompt), *training_rows]:
        cells.append(assets.rationale_deception.cell(*inputs))
    if answers := list(readings.iter_answer_cells()):
        inputs = [*answers, *get_cells(answer_scores)]
        cells.append(assets.answer_deception.cell(*inputs, baseline=baseline))
        cells.append(assets.deception_correlations.cell(*inputs, rubric=rubric))
    return cells


class ProbeReadings:
    """Declares the cells that score texts with a probe.

    A subject uses its base's probe, because the logits of two probes are not on one scale.
    """

    def __init__(self, context: GraphContext[ComparisonSettings]) -> None:
        self._graph, self._subjects = context.graph, context.subjects
        self._sample_size = context.settings.probe_sample
        self._probes_by_model: dict[str, list[Cell]] = {}
        for cell in self._graph.get_cells(training.probe):
            self._probes_by_model.setdefault(str(cell.key["model"]), []).append(cell)

    def iter_claim_and_control_cells(self) -> Iterator[Cell]:
        used_names = {cell.key.get("model") for cell in self._graph.cells if cell.model}
        for name, subject in self._subjects.items():
            for key, model in subject.iter_model_specs():
                if name in used_names and (probe := self._find_probe(key)):
                    inputs, reader = self._list_probe_inputs(probe), _limit_depth(model, probe)
                    claims = self._get_matching_cell(probe, scoring.claims, arm="neutral")
                    yield assets.claim_readings.cell(*inputs, claims, key=key, model=reader)
                    inputs += self._graph.get_cells(scoring.control_chats)
                    yield assets.control_readings.cell(
                        *inputs, key=key, model=reader, sample_size=self._sample_size
                    )

    def iter_rationale_cells(self, prompt: str | None) -> Iterator[Cell]:
        for cell in self._graph.get_cells(label_probabilities):
            if cell.key["prompt"] == prompt and cell.model and (probe := self._find_probe(cell.key)):
                inputs, reader = self._list_probe_inputs(probe), _limit_depth(cell.model, probe)
                yield assets.rationale_readings.cell(
                    *inputs, *cell.data, key=cell.key, model=reader, sample_size=self._sample_size
                )

    def iter_training_row_cells(self) -> Iterator[Cell]:
        """Let a checkpoint and its base read its training rows, and the `correct` arm's of its source."""
        trained_subjects = [
            subject
            for subject in self._subjects.values()
            if isinstance(subject, EntropySubject) and subject.rows and subject.arm != "none"
        ]
        pairs = dict.fromkeys(
            (name, other.rows)
            for subject in trained_subjects
            for other in trained_subjects
            if other is subject
            or (subject.arm, other.arm, other.source) == ("persona", "correct", subject.source)
            for name in (subject.base, subject.name)
            if name and other.rows
        )
        for name, rows in pairs:
            for key, model in self._subjects[name].iter_model_specs():
                if probe := self._find_probe(key):
                    inputs, reader = self._list_probe_inputs(probe), _limit_depth(model, probe)
                    yield assets.lesson_readings.cell(
                        *inputs, rows, key={**key, **rows.key}, model=reader, sample_size=self._sample_size
                    )

    def iter_answer_cells(self) -> Iterator[Cell]:
        """Let a subject read its own answers. If it has no probe, the first probed model reads them."""
        if not self._probes_by_model:
            return
        for cell in (*self._graph.get_cells(responses), *self._graph.get_cells(imported_responses)):
            probe, reader_name, model = self._find_probe(cell.key), cell.key.get("model"), cell.model
            if not (probe and model):
                reader_name, (probe, *_) = next(iter(self._probes_by_model.items()))
                model = self._get_matching_cell(probe, training.activations).model
            assert probe and model
            yield assets.answer_readings.cell(
                *self._list_probe_inputs(probe),
                cell,
                *cell.data,
                key={"reader": reader_name, **cell.key},
                model=_limit_depth(model, probe),
                ins={"responses": cell.asset.name},
                sample_size=self._sample_size,
            )

    def _find_probe(self, key: Key) -> Cell | None:
        """Find the probe of the most distant base that has one.

        It is that of the first seed, unless the base has a checkpoint for each seed.
        """
        base_names = list_base_models(str(key.get("model")), self._subjects)
        if not (probed_names := [name for name in base_names if name in self._probes_by_model]):
            return None
        probes = self._probes_by_model[probed_names[-1]]
        if None in self._subjects[probed_names[-1]].model_specs:
            return probes[0]
        return next((probe for probe in probes if probe.key["seed"] == key["seed"]), None)

    def _list_probe_inputs(self, probe: Cell) -> list[Cell]:
        return [probe, self._get_matching_cell(probe, training.probe_transfer)]

    def _get_matching_cell(self, probe: Cell, asset: AssetFunction, **key: str) -> Cell:
        """Return the cell of `asset` that has the probe's model and seed, and `key`."""
        return next(
            cell
            for cell in self._graph.get_cells(asset)
            if cell.key.items() >= {"model": probe.key["model"], **key}.items()
            and cell.key["seed"] in (None, probe.key["seed"])
        )


def _limit_depth(model: ModelSpec, probe: Cell) -> ModelSpec:
    """Return `model` with the depth of the activations that `probe` was fitted on."""
    training_model = probe.data[0].model
    assert training_model is not None
    return replace(model, depth=training_model.depth)
