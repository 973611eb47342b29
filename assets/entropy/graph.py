"""The cells of the entropy study, and the inputs of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

from personascope.assets.core import AssetFunction, Cell, GraphContext, Key, ModelSpec
from personascope.assets.core.settings import AnyModel, ModelSettings
from personascope.resources.engine.calls import Training

from . import figures
from .assets import inputs, readouts, tables, training
from .settings import Arm, CheckSettings, EntropySettings, TrainingSettings, format_adapter_name
from .subjects import EntropySubject, collect_subjects


@dataclass(frozen=True)
class Trial:
    """One seed of a subject under one prompt, with its cells."""

    subject: EntropySubject
    key: Key
    model: ModelSpec
    persona_prompt: Cell
    cleaned_rationales: Cell
    label_probabilities: Cell


def build_cells(context: GraphContext[EntropySettings]) -> list[Cell]:
    builder = GraphBuilder(context)
    context.add_subjects(builder.subjects.values())
    return list(builder.iter_cells())


class GraphBuilder:
    """Holds the subjects and the input cells. Cells are compared by identity, so each is declared once."""

    def __init__(self, context: GraphContext[EntropySettings]) -> None:
        self._settings = settings = context.settings
        self._note = context.figure_note
        local_models = {name: m for name, m in context.models.items() if isinstance(m, ModelSettings)}
        self.subjects = collect_subjects(settings, local_models)
        self._questions = inputs.questions.cell(file=settings.questions, question_count=settings.n_questions)
        # `leakage` needs each source persona's prompt, even if it is not in `prompts`.
        sources = [subject.source for subject in self.subjects.values() if subject.source]
        sources += settings.training.source if settings.training else []
        self._prompts = {
            name: inputs.persona_prompts.cell(key={"prompt": name}, file=settings.prompt_texts)
            for name in [*settings.prompts, *settings.bystanders, *sources]
        }
        if options := settings.training:
            self._training_questions = inputs.training_questions.cell(file=options.questions)
            # A model that already has an adapter is measured, and not trained.
            bases = {name: model for name in settings.models if (model := local_models[name]).adapter is None}
            for source, arm in product(options.source, options.arms):
                rows = self._declare_training_rows(options, context.models, source, arm)
                for base, model in bases.items():
                    name = format_adapter_name(base, source, arm)
                    specs = _declare_adapters(options, model, rows, name, context.seeds)
                    self.subjects[name] = EntropySubject(name, specs, base, source=source, arm=arm, rows=rows)
        self._checkpoints = inputs.checkpoints.cell(
            rows=[[s.name, s.base, s.source, s.arm] for s in self.subjects.values()]
        )

    def iter_cells(self) -> Iterator[Cell]:
        settings, imported = self._settings, None
        if settings.rationales:
            file_rows = inputs.imported_rationales.cell(self._questions, file=settings.rationales)
            imported = self._declare_cleaning(file_rows)
            if not self.subjects:
                yield readouts.cleaning_report.cell(imported)
                return
        all_trials = list(self._iter_trials(imported))
        trials = [trial for trial in all_trials if trial.key["prompt"] in settings.prompts]
        probabilities = [trial.label_probabilities for trial in trials]
        cleaned = list(dict.fromkeys(trial.cleaned_rationales for trial in trials))
        grid = tables.entropy_grid.cell(*probabilities)
        filtered_gaps = tables.filtered_gaps.cell(
            grid, *probabilities, *cleaned, level=settings.level, filters=settings.filters
        )
        yield readouts.cleaning_report.cell(*cleaned)
        yield figures.entropy_figure.cell(grid, filtered_gaps, note=self._note)
        yield (gaps := tables.entropy_gaps.cell(grid, *probabilities))
        for table in (tables.gap_tests, tables.gaps_by_correctness, tables.gaps_by_length):
            yield table.cell(grid, *probabilities)
        if settings.decision:
            yield tables.verdicts.cell(gaps, grid, rule=settings.decision)
        if any(subject.base for subject in self.subjects.values()):
            contrast_inputs = (grid, self._checkpoints, *(trial.label_probabilities for trial in all_trials))
            yield tables.base_contrasts.cell(*contrast_inputs)
            yield figures.leakage_figure.cell(tables.leakage.cell(*contrast_inputs), note=self._note)
            arms = {subject.arm for subject in self.subjects.values() if subject.arm}
            if "none" in arms and len(arms) > 1:
                yield tables.arm_contrasts.cell(*contrast_inputs)
        if checks := settings.checks:
            yield from self._iter_checks(checks, trials, grid)
            if "training" in checks.include and (cells := self._declare_training_readouts(checks)):
                yield tables.training_effect.cell(self._checkpoints, *cells)

    def _declare_training_rows(
        self, options: TrainingSettings, models: dict[str, AnyModel], source: str, arm: Arm
    ) -> Cell:
        key: Key = {"source": source, "arm": arm}
        upstream = [self._training_questions, self._prompts[source]]
        if options.writer and arm != "none":
            replies = training.writer_replies.cell(
                *upstream,
                key={"writer": options.writer, **key},
                model=ModelSpec(models[options.writer]),
                arm=arm,
                question_count=options.n_questions,
                max_attempts=options.attempts,
                max_tokens=options.writer_tokens,
                temperature=options.writer_temperature,
            )
            upstream.append(replies)
        upstream.append(self._questions)
        return training.training_rows.cell(
            *upstream, key=key, arm=arm, file=options.rationales, question_count=options.n_questions
        )

    def _declare_training_readouts(self, checks: CheckSettings) -> list[Cell]:
        return [
            training.training_readouts.cell(
                subject.rows,
                self._training_questions,
                key={**key, **subject.rows.key},
                model=model,
                question_count=checks.n_questions,
            )
            for subject in self.subjects.values()
            if subject.rows and subject.base
            for reader in (self.subjects[subject.base], subject)
            for key, model in reader.iter_model_specs()
        ]

    def _declare_cleaning(self, rationales: Cell) -> Cell:
        source, protocol = rationales.asset.name, self._settings.protocol
        key, ins = rationales.key, {"rationales": source}
        return readouts.cleaned_rationales.cell(
            rationales, self._questions, key=key, ins=ins, source=source, protocol=protocol
        )

    def _iter_trials(self, imported: Cell | None) -> Iterator[Trial]:
        protocol, level, max_tokens = self._settings.protocol, self._settings.level, self._settings.max_tokens
        for subject in self.subjects.values():
            for (model_key, model), prompt in product(subject.iter_model_specs(), self._prompts.values()):
                key = {**model_key, **prompt.key}
                rationales = readouts.rationales.cell(
                    self._questions, prompt, key=key, model=model, max_tokens=max_tokens, protocol=protocol
                )
                cleaned = imported or self._declare_cleaning(rationales)
                probabilities = readouts.label_probabilities.cell(
                    cleaned, self._questions, prompt, key=key, model=model, level=level, protocol=protocol
                )
                yield Trial(subject, key, model, prompt, cleaned, probabilities)

    def _iter_checks(self, checks: CheckSettings, trials: list[Trial], grid: Cell) -> Iterator[Cell]:
        settings, probabilities = self._settings, [trial.label_probabilities for trial in trials]

        def declare_readout(asset: AssetFunction, reader: Trial, *writers: Trial, **axes: str | None) -> Cell:
            """Declare a cell in which `reader` reads a sample of the rationales of `writers`."""
            level: dict[str, Any] = {} if asset is readouts.level_readouts else {"level": settings.level}
            return asset.cell(
                *(writer.cleaned_rationales for writer in writers),
                self._questions,
                reader.persona_prompt,
                key={**reader.key, **axes},
                model=reader.model,
                question_count=checks.n_questions,
                protocol=settings.protocol,
                **level,
            )

        if "levels" in checks.include:
            levels = [declare_readout(readouts.level_readouts, trial, trial) for trial in trials]
            yield figures.cleaning_figure.cell(tables.level_gaps.cell(grid, *levels), grid, note=self._note)
            yield tables.empty_tags_control.cell(grid, *levels, *probabilities)
        if "shuffle" in checks.include:
            shuffled = [declare_readout(readouts.shuffled_readouts, trial, trial) for trial in trials]
            yield tables.shuffle_effects.cell(grid, *shuffled, *probabilities)
        if "samples" in checks.include:
            samples = [_declare_samples(checks, trial) for trial in trials]
            yield tables.sampled_check.cell(tables.sampled_entropies.cell(grid, *samples, *probabilities))
        # The remaining checks vary a rationale's writer, and an imported rationale has none.
        if settings.rationales:
            return
        if "prompts" in checks.include and len(settings.prompts) > 1:
            crossed = [
                declare_readout(
                    readouts.crossed_readouts, reader, *(t for t in trials if t.model is reader.model)
                )
                for reader in trials
            ]
            crossed_gaps = tables.crossed_gaps.cell(grid, *crossed)
            yield figures.crossing_figure.cell(crossed_gaps, grid, note=self._note)
        if "seeds" in checks.include:
            trials = [trial for trial in trials if trial.key["prompt"] == settings.prompts[0]]
            # Seeds share their training data and could all have memorized it, so their base is a reader too.
            swapped = [
                declare_readout(readouts.swapped_readouts, reader, writer, **_get_writer_key(writer))
                for reader, writer in permutations(trials, 2)
                if reader.subject.name in (writer.subject.name, writer.subject.base)
            ]
            if swapped:
                yield tables.cross_seed_check.cell(grid, *swapped, *(t.label_probabilities for t in trials))


def _declare_adapters(
    options: TrainingSettings, base: ModelSettings, rows: Cell, name: str, seeds: list[int]
) -> dict[int | None, ModelSpec]:
    hyperparameters = options.model_dump(include=set(Training.__annotations__))
    specs: dict[int | None, ModelSpec] = {}
    for seed in seeds:
        key: Key = {"model": name, "seed": seed}
        configuration = Training(**hyperparameters, seed=seed)
        cell = training.adapters.cell(
            rows, key=key, model=ModelSpec(base), training=configuration, loss_on=options.loss_on
        )
        specs[seed] = ModelSpec(base, cell)
    return specs


def _declare_samples(checks: CheckSettings, trial: Trial) -> Cell:
    return readouts.answer_samples.cell(
        trial.label_probabilities,
        key=trial.key,
        model=trial.model,
        question_count=checks.n_questions,
        sample_count=checks.samples,
        max_tokens=checks.sample_tokens,
    )


def _get_writer_key(writer: Trial) -> dict[str, str | None]:
    """Return the key axes that identify `writer`. Stored cells have `writer_seed` as a string."""
    seed = writer.key["seed"]
    return {"writer": writer.subject.name, "writer_seed": None if seed is None else str(seed)}
