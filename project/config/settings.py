"""The schema of a study file: its top-level keys, and a section for each registered study."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, WrapValidator, create_model, field_validator

from personascope.assets.core.settings import Alias, AnyModel, Count, Distinct, Seed, Settings
from personascope.assets.core.study import Study
from personascope.resources.errors import UserError


class ScheduleSettings(Settings):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    select: list[str] = Field(default=[])
    attempts: Count = 3
    workers: Count = Field(default=1, le=256)

    @field_validator("cron")
    @classmethod
    def validate_cron(cls, cron: str) -> str:
        if len(cron.split()) != 5 and not cron.startswith("@"):
            raise ValueError("a cron line has five fields, such as '0 2 * * *'")
        return cron


class StudyFileSettings(Settings):
    """The top-level keys. `build_schema` adds the sections."""

    models: dict[Alias, AnyModel] = Field(default={})
    seeds: Distinct[Seed] = Field(default=[0, 1, 2])
    budget: float | None = Field(default=None, ge=0)
    figure_note: str | None = None
    plugins: list[str] = Field(default=[])
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)


def sort_studies(studies: list[Study]) -> list[Study]:
    """Return the order of validating and building: first the studies that add subjects for the others."""
    return sorted(studies, key=lambda study: study.list_subject_names is None)


def build_schema(studies: list[Study]) -> type[StudyFileSettings]:
    """Return the settings class in which a section is None if its study is not enabled."""
    fields: dict[str, Any] = {}
    for study in sort_studies(studies):
        if hasattr(StudyFileSettings, study.section) or study.section in StudyFileSettings.model_fields:
            raise UserError(f"'{study.section}' cannot name a study, because the study file uses that key.")
        validators = WrapValidator(partial(_validate_section, study)), BeforeValidator(_replace_blank_section)
        default: Any = None if study.requires_section else Field(default={}, validate_default=True)
        fields[study.section] = Annotated[study.settings, *validators], default
    return create_model("StudyFileSettings", __base__=StudyFileSettings, **fields)


def _replace_blank_section(section: Any) -> Any:
    return {} if section is None else section


def _validate_section(
    study: Study, section: Any, validate: Callable[[Any], Any], info: ValidationInfo
) -> Any:
    """Record the subjects that the study adds, so that later sections may name them."""
    if study.list_subject_names is None:
        return validate(section)
    assert info.context is not None
    # None stays if the section is invalid. Later sections then accept any name, and report no false errors.
    previous_names, info.context["subject_names"] = info.context.get("subject_names", []), None
    settings = validate(section)
    if previous_names is not None:
        info.context["subject_names"] = [*previous_names, *study.list_subject_names(settings)]
    return settings
