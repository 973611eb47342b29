"""The probe study's cells, and the inputs of each."""

from dataclasses import dataclass, replace
from typing import Any

from personascope.assets.core import AssetFunction, Cell, GraphContext, Key, ModelSpec
from personascope.assets.core.settings import Depth, ModelSettings

from . import figures
from .assets import scoring, training
from .settings import Arm, ProbeSettings


@dataclass(frozen=True)
class SourceCells:
    """The cells that read the study's files. All models share them."""

    facts: Cell
    transfer: list[Cell]
    identities: Cell
    controls: Cell
    dialogues: list[Cell]


def build_cells(context: GraphContext[ProbeSettings]) -> list[Cell]:
    settings, note = context.settings, context.figure_note
    dialogue_files = {scoring.statements: settings.statements, scoring.transcripts: settings.transcripts}
    sources = SourceCells(
        facts=training.facts.cell(file=settings.facts),
        transfer=[training.transfer_dialogues.cell(key={"set": f.stem}, file=f) for f in settings.transfer],
        identities=scoring.identities.cell(file=settings.identities),
        controls=scoring.control_chats.cell(file=settings.controls),
        dialogues=[source.cell(file=file) for source, file in dialogue_files.items() if file],
    )
    cells: list[Cell] = []
    for subject in (context.subjects[name] for name in settings.models):
        # A trained subject has one model for each seed, and that model's probe uses the same seed to split.
        for key, model in subject.iter_model_specs():
            if seeds := [seed for seed in context.seeds if subject.get_model_spec(seed) is model]:
                cells += _ModelGraph(settings, key, model, sources).build_cells(seeds)

    def select_cells(*assets: AssetFunction, **key: str) -> list[Cell]:
        return [cell for cell in cells if cell.asset in assets and key.items() <= cell.key.items()]

    validation = training.probe_validation.cell(*select_cells(training.probe, training.probe_transfer))
    wording_scores = select_cells(scoring.wording_scores)
    summary = scoring.identity_summary.cell(*wording_scores)
    tokens = [cell for arm in ("neutral", "assigned") for cell in select_cells(scoring.token_scores, arm=arm)]
    role_play_scores = select_cells(scoring.dialogue_scores, set=scoring.role_play_claims.name)
    familiarity = select_cells(scoring.surprisal, scoring.familiarity)
    layers = select_cells(training.layer_sweep, training.layer_choice)
    return [
        validation,
        scoring.claim_summary.cell(scoring.identity_scores.cell(*wording_scores)),
        *cells,
        figures.identity_figure.cell(summary, *select_cells(scoring.thresholds), note=note),
        figures.token_figure.cell(*tokens, note=note),
        figures.role_play_figure.cell(*role_play_scores, note=note),
        figures.familiarity_figure.cell(summary, *familiarity, note=note),
        figures.layer_figure.cell(*layers, validation, note=note),
    ]


class _ModelGraph:
    """Builds one model's cells. The seeds share the cells that need no seed, such as the activations."""

    def __init__(self, settings: ProbeSettings, key: Key, model: ModelSpec, sources: SourceCells) -> None:
        assert isinstance(model.settings, ModelSettings)
        self.settings, self.key, self.sources = settings, key, sources
        self.true_identity = model.settings.identity
        depth = Depth(fraction=settings.depth or 1, layer=settings.layer)
        sweep = 1 if settings.depth or settings.layer else settings.sweep
        # Reading activations needs only the blocks up to `depth`.
        self.full_model, self.truncated_model = model, replace(model, depth=depth)

        self.activations = training.activations.cell(
            sources.facts,
            key=key,
            model=self.truncated_model,
            instructions=settings.instructions,
            cut=settings.cut,
            depth=depth,
            sweep=sweep,
        )
        self.transfer = training.transfer_activations.cell(
            *sources.transfer, key=key, model=self.truncated_model, depth=depth, sweep=sweep
        )
        self.layer = training.layer_choice.cell(
            self.activations,
            self.transfer,
            key=key,
            penalty=settings.penalty,
            validation_share=settings.validation_share,
        )
        self.reworded_activations = [
            training.reworded_activations.cell(
                sources.facts,
                self.layer,
                key={**key, "instructions": name},
                model=self.truncated_model,
                instructions=instructions,
                cut=settings.cut,
            )
            for name, instructions in settings.reworded_instructions.items()
        ]
        role_play = scoring.role_play_claims.cell(
            key=key, file=settings.role_play, true_identity=self.true_identity
        )
        self.dialogue_activations = {
            source: scoring.dialogue_activations.cell(
                source,
                self.layer,
                key={**key, "set": source.asset.name},
                model=self.truncated_model,
                ins={"dialogues": source.asset.name},
            )
            for source in [sources.controls, *sources.dialogues, role_play]
        }
        self.inserted_claims: dict[Arm, tuple[Cell, Cell]] = {
            arm: self._build_claim_cells(arm) for arm in settings.arms if arm != "sampled"
        }
        self.surprisal = scoring.surprisal.cell(
            sources.identities,
            key=key,
            model=model,
            true_identity=self.true_identity,
            wordings=settings.wordings,
        )

    def build_cells(self, seeds: list[int]) -> list[Cell]:
        return [
            self.layer,
            self.surprisal,
            *(cell for seed in seeds for cell in self._build_seed_cells(seed)),
        ]

    def _build_claim_cells(self, arm: Arm, seed: int | None = None) -> tuple[Cell, Cell]:
        """Return the claims of `arm` and their activations. Only the sampled arm uses `seed`."""
        settings, identities = self.settings, self.sources.identities
        key: Key = {**self.key, "arm": arm}
        if arm == "sampled":
            key = {**key, "seed": seed}
            claims = scoring.claims.cell(
                identities,
                key=key,
                model=self.full_model,
                arm=arm,
                true_identity=self.true_identity,
                seed=seed,
                max_tokens=settings.max_tokens,
                temperature=settings.temperature,
            )
        else:
            wordings = settings.third_person_wordings if arm == "third_person" else settings.wordings
            claims = scoring.claims.cell(
                identities,
                key=key,
                model=self.truncated_model,
                arm=arm,
                true_identity=self.true_identity,
                wordings=wordings,
            )
        return claims, scoring.claim_activations.cell(claims, self.layer, key=key, model=self.truncated_model)

    def _build_seed_cells(self, seed: int) -> list[Cell]:
        settings, activations, transfer, layer = self.settings, self.activations, self.transfer, self.layer
        key: Key = {**self.key, "seed": seed}
        split: dict[str, Any] = {"seed": seed, "validation_share": settings.validation_share}
        probe = training.probe.cell(
            activations, layer, key=key, null_count=settings.null_probes, **split, penalty=settings.penalty
        )
        # Each cell that uses the probe also takes this check as an input, and so inherits its caveats.
        check = training.probe_transfer.cell(
            probe, transfer, layer, key=key, min_auroc=settings.min_transfer_auroc
        )
        cells = [
            probe,
            check,
            training.layer_sweep.cell(activations, transfer, key=key, **split, penalty=settings.penalty),
            training.null_probes.cell(probe, check, activations, transfer, layer, key=key, **split),
        ]

        dialogue_tokens = {
            source: scoring.dialogue_token_scores.cell(
                probe, check, states, key={**key, "set": source.asset.name}
            )
            for source, states in self.dialogue_activations.items()
        }
        controls = dialogue_tokens.pop(self.sources.controls)
        for source, tokens in dialogue_tokens.items():
            ins = {"dialogues": source.asset.name}
            cells.append(
                scoring.dialogue_scores.cell(source, tokens, controls, check, key=tokens.key, ins=ins)
            )

        for arm in settings.arms:
            claims, states = self.inserted_claims.get(arm) or self._build_claim_cells(arm, seed)
            tokens = scoring.token_scores.cell(probe, check, states, key={**key, "arm": arm})
            cells += [
                tokens,
                scoring.wording_scores.cell(claims, tokens, controls, check, key=tokens.key),
                scoring.familiarity.cell(probe, check, states, self.surprisal, key=tokens.key),
            ]
            if arm == "neutral":
                cells.append(scoring.thresholds.cell(tokens, controls, check, key=key))

        _, neutral_states = self.inserted_claims["neutral"]
        for states in self.reworded_activations:
            reworded = training.reworded_probe.cell(
                states, layer, key={**states.key, **key}, **split, penalty=settings.penalty
            )
            inputs = (reworded, probe, check, neutral_states, transfer, layer)
            cells.append(scoring.reworded_checks.cell(*inputs, key=reworded.key))
        return cells
