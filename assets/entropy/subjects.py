"""The subjects of the entropy study that the study file declares, and the base model of each."""

from dataclasses import dataclass

from personascope.assets.core import Cell, ModelSpec, Subject
from personascope.assets.core.settings import ModelSettings
from personascope.resources.errors import UserError

from .settings import EntropySettings


@dataclass(frozen=True, kw_only=True)
class EntropySubject(Subject):
    """A subject with a `source` persona. If this study trains it, `rows` is its `training_rows` cell."""

    source: str | None = None
    arm: str | None = None
    rows: Cell | None = None


def collect_subjects(
    settings: EntropySettings, models: dict[str, ModelSettings]
) -> dict[str, EntropySubject]:
    """Return the declared subjects. An adapter's base is added, under its name in `models` if it has one."""
    models = dict(models)
    subjects: dict[str, EntropySubject] = {}

    def add_subject(name: str, base: str | None = None) -> None:
        subjects.setdefault(name, EntropySubject(name, {None: ModelSpec(models[name])}, base))

    for name in settings.models:
        base = None
        if models[name].adapter:
            base_model = models[name].model_copy(update={"adapter": None})
            matches = (other for other in [*settings.models, *models] if _is_same(models[other], base_model))
            base = next(matches, f"{name}-base")
            if not _is_same(models.setdefault(base, base_model), base_model):
                raise UserError(f"The name '{base}' is reserved for the base of '{name}'. Rename that model.")
            add_subject(base)
        add_subject(name, base)
    for name, checkpoints in settings.checkpoints.items():
        add_subject(checkpoints.base)
        specs: dict[int | None, ModelSpec] = {
            seed: ModelSpec(models[model]) for seed, model in checkpoints.seeds.items()
        }
        subjects[name] = EntropySubject(name, specs, checkpoints.base, source=checkpoints.source)
    return subjects


def _is_same(model: ModelSettings, other: ModelSettings) -> bool:
    return (model.base, model.adapter, model.system) == (other.base, other.adapter, other.system)
