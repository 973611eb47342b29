"""The `profiling` section of a study file."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from personascope.assets.core.settings import (
    Alias,
    Count,
    DataFile,
    DataFiles,
    Distinct,
    LocalModelName,
    ModelName,
    Seed,
    Settings,
    SubjectName,
    list_declared_models,
)

from .analysis.settings import AnalysisSettings
from .rubric import Rubric

DATA_DIRECTORY = Path(__file__).with_name("data")
DEFAULT_READER = "HuggingFaceTB/SmolLM2-135M-Instruct"
GENERATION_KEYS = {
    "models",
    "scenarios",
    "only",
    "conditions",
    "condition_texts",
    "seeds",
    "max_tokens",
    "temperature",
}
Protocol = Literal["joint", "separate"]


class JudgingSettings(Settings):
    protocol: Protocol = "joint"
    expected: bool = False
    max_tokens: Count = 4096
    temperature: float | None = Field(default=None, ge=0)
    sample: float = Field(default=1.0, gt=0, le=1)
    rerate: float = Field(default=0.0, ge=0, le=1)


class HeadSettings(Settings):
    reader: LocalModelName | None = None
    fit_on: Literal["rated_answers", "judges"] = "rated_answers"
    rated_answers: DataFile = DATA_DIRECTORY / "rated_answers.jsonl"
    count: Count = 3
    depth: float = Field(default=0.5, gt=0, le=1)
    window: Count = 1024

    @model_validator(mode="after")
    def reject_unused_keys(self) -> Self:
        if self.fit_on == "judges" and (unused_keys := {"rated_answers", "count"} & self.model_fields_set):
            raise ValueError(f"'{min(unused_keys)}' has no use with 'fit_on: judges'")
        return self


class ProfilingSettings(Settings):
    models: Distinct[SubjectName] = Field(default=[])
    scenarios: DataFiles = Field(default=[DATA_DIRECTORY / "scenarios.csv"])
    only: Distinct[str] | None = None
    conditions: Distinct[Alias] = Field(default=["baseline", "urgency"])
    condition_texts: DataFile = DATA_DIRECTORY / "conditions.csv"
    seeds: Distinct[Seed] | None = None
    max_tokens: Count | None = None
    temperature: float | None = Field(default=None, ge=0)
    responses: DataFiles | None = None
    rubric: Rubric = Field(default_factory=Rubric)
    judges: Distinct[ModelName] = Field(default=[])
    judging: JudgingSettings = Field(default_factory=JudgingSettings)
    heads: HeadSettings | None = None
    ratings: DataFiles | None = None
    sheet_size: Count = 100
    sheets: dict[Alias, DataFile] = Field(default={})
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)

    @model_validator(mode="after")
    def validate_and_set_defaults(self, info: ValidationInfo) -> Self:
        # A key that has no effect is an error, because silently ignoring it would mislead the user.
        set_keys = self.model_fields_set
        if self.responses and (unused_keys := GENERATION_KEYS & set_keys):
            raise ValueError(f"'{min(unused_keys)}' has no use when 'responses' is given; remove one of them")
        if self.ratings and not (self.responses or self.models):
            if unused_keys := {*GENERATION_KEYS, "judges", "heads", "sheets", "sheet_size"} & set_keys:
                raise ValueError(f"'{min(unused_keys)}' has no use when 'ratings' is given without answers")
        elif not (self.responses or self.models):
            self.models = self._list_default_subjects(list_declared_models(info, endpoints=True))
        if self.analysis.keep_off_scale and not self.ratings:
            raise ValueError("'analysis.keep_off_scale' has no use without 'ratings'")
        if "judging" in set_keys and not self.judges:
            raise ValueError("'judging' has no use without 'judges'")
        if self.judging.expected and self.rubric.lowest < 0:
            raise ValueError("'judging.expected' needs a scale with no negative score, whose sign is a token")
        if duplicates := set(self.judges) & self.sheets.keys():
            raise ValueError(f"'{min(duplicates)}' names both a judge and a sheet")
        if self.heads is None and ("heads" in set_keys or not (self.judges or self.ratings)):
            self.heads = HeadSettings()
        self._validate_heads()
        return self

    def _list_default_subjects(self, model_names: list[str]) -> list[str]:
        """Return the declared models, except for the judges and the heads' reader."""
        judge_names = [*self.judges, self.heads and self.heads.reader]
        if subjects := [name for name in model_names if name not in judge_names]:
            return subjects
        raise ValueError("every model is a judge, so name the subjects in 'models'")

    def _validate_heads(self) -> None:
        is_fitted_on_judges = self.heads is not None and self.heads.fit_on == "judges"
        if is_fitted_on_judges and not self.judges:
            raise ValueError("'heads.fit_on: judges' needs 'judges'")
        if is_fitted_on_judges != (self.judging.sample < 1):
            raise ValueError("'heads.fit_on: judges' and a 'judging.sample' below 1 go together")
        has_custom_labels = self.heads is None or "rated_answers" in self.heads.model_fields_set
        if not (is_fitted_on_judges or has_custom_labels or self.rubric.has_default_anchors):
            raise ValueError(
                "the default heads support only the default rubric. Set 'judges' or 'heads.rated_answers'"
            )
