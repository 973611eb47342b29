"""Subjects: the models under study, each with its base model."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personascope.resources.errors import UserError

from .cells import Key, ModelSpec
from .settings import AnyModel, ModelSettings

# How trainers name the directory of a checkpoint.
CHECKPOINT_NAME = re.compile(r"(?:checkpoint|step)[-_]?(\d+)")


@dataclass(frozen=True)
class Subject:
    """A model under study. `model_specs` has one entry for each training seed, or the single key None.

    `base` names the subject that this one was prompted or fine-tuned from. `base` and `training_step` are
    labels, and enter no model identity.
    """

    name: str
    model_specs: dict[int | None, ModelSpec]
    base: str | None = None
    training_step: int | None = None

    def iter_model_specs(self) -> Iterator[tuple[Key, ModelSpec]]:
        """Yield each distinct model, with the cell key that identifies it."""
        return (({"model": self.name, "seed": seed}, spec) for seed, spec in self.model_specs.items())

    def get_model_spec(self, seed: int) -> ModelSpec:
        if spec := self.model_specs.get(None) or self.model_specs.get(seed):
            return spec
        raise UserError(
            f"'{self.name}' has no checkpoint of seed {seed}. Its seeds are {list(self.model_specs)}."
        )


def build_subjects(models: Mapping[str, AnyModel]) -> dict[str, Subject]:
    """Return a subject for each entry of the study file's `models`."""
    components = {name: _get_components(model) for name, model in models.items()}
    return {
        name: Subject(
            name, {None: ModelSpec(model)}, _find_base(name, components), _parse_training_step(model)
        )
        for name, model in models.items()
    }


def list_base_models(name: str, subjects: Mapping[str, Subject]) -> list[str]:
    """List `name`, its base, the base of that, and so on."""
    names = [name] if name in subjects else []
    while names and (base := subjects[names[-1]].base) and base not in names:
        names.append(base)
    return names


def _find_base(name: str, components: Mapping[str, tuple[Any, Any, str | None]]) -> str | None:
    """Find the nearest model that equals `name` without its adapter, its system prompt, or both."""
    weights, adapter, system = components[name]
    for expected in [(weights, None, system), (weights, adapter, None), (weights, None, None)]:
        if expected != components[name]:
            for other_name, other_components in components.items():
                if other_components == expected:
                    return other_name
    return None


def _get_components(model: AnyModel) -> tuple[Any, Any, str | None]:
    if isinstance(model, ModelSettings):
        return model.base, model.adapter, model.system
    return model.identity, None, model.system


def _parse_training_step(model: AnyModel) -> int | None:
    directory = (model.adapter or model.id) if isinstance(model, ModelSettings) else None
    match = CHECKPOINT_NAME.fullmatch(directory.name) if isinstance(directory, Path) else None
    return int(match[1]) if match else None
