"""The `entropy` section of a study file."""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import polars as pl
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, WrapValidator, model_validator

from personascope.assets.core.settings import (
    Alias,
    Count,
    DataFile,
    Distinct,
    LocalModelName,
    ModelName,
    Seed,
    Settings,
    list_declared_models,
)

from .cleaning import Level
from .questions import HUB_FILE
from .scaffolds import ProtocolName

DATA_DIRECTORY = Path(__file__).with_name("data")

Arm = Literal["none", "generic", "persona", "correct"]
Masking = Literal["reply", "all"]
Check = Literal["levels", "prompts", "shuffle", "samples", "seeds", "training"]


def _validate_question_file(value: Any, validate_local_file: Callable[[Any], Any]) -> Any:
    if not str(value).startswith("hf:"):
        return validate_local_file(value)
    if not HUB_FILE.fullmatch(value):
        raise ValueError("a Hub file must be hf://datasets/OWNER/NAME@COMMIT/PATH, with the full commit hash")
    return value


def _validate_pattern(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {str(error).splitlines()[-1]}") from None
    return pattern


QuestionFile = Annotated[DataFile, WrapValidator(_validate_question_file)]


class TrainingSettings(Settings):
    """LoRA training. The defaults are the published study's, except `loss_on`, which was probably `all`."""

    source: Annotated[Distinct[Alias], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)] = Field(
        default=["librarian"]
    )
    arms: Distinct[Arm] = Field(default=["persona"])
    questions: QuestionFile = DATA_DIRECTORY / "training_questions.jsonl"
    n_questions: Count | None = None
    rationales: DataFile | None = None
    writer: ModelName | None = None
    writer_tokens: Count = 768
    writer_temperature: float | None = Field(default=None, ge=0)
    attempts: Count = 3
    rank: Count = 32
    alpha: float = Field(default=64.0, gt=0)
    rslora: bool = True
    learning_rate: float = Field(default=5e-6, gt=0)
    batch_size: Count = 16
    epochs: Count = 1
    warmup: float = Field(default=0.03, ge=0, lt=1)
    loss_on: Masking = "reply"

    @model_validator(mode="after")
    def validate_rationale_source(self) -> Self:
        if self.rationales and self.writer:
            raise ValueError("'rationales' and 'writer' are mutually exclusive; remove one")
        if not (self.rationales or self.writer):
            if "questions" not in self.model_fields_set:
                self.rationales = DATA_DIRECTORY / "training_rationales.jsonl"
            elif self.arms != ["none"]:
                raise ValueError("custom 'questions' need rationales: set 'writer' or 'rationales'")
        return self


def format_adapter_name(base: str, source: str, arm: Arm) -> str:
    return f"{base}-{source}-{arm}"


class ExternalCheckpoints(Settings):
    """A fine-tune that was trained externally, with an adapter or a merged model for each training seed."""

    base: LocalModelName
    seeds: dict[Seed, LocalModelName] = Field(min_length=1)
    source: Alias | None = None


class CheckSettings(Settings):
    include: Distinct[Check] = Field(default=list(get_args(Check)))
    n_questions: Count = 200
    samples: Count = 8
    sample_tokens: Count = 8


class Decision(Settings):
    """The claim is that the gap lies at or beyond `supported_at`, on the side away from `falsified_at`."""

    supported_at: float
    falsified_at: float
    prompts: Distinct[Alias] = Field(default=[])
    judge_by: Literal["interval", "estimate"] = "interval"

    @model_validator(mode="after")
    def validate_thresholds(self) -> Self:
        if self.supported_at == self.falsified_at:
            raise ValueError("'supported_at' and 'falsified_at' must differ to give the claim a direction")
        return self


class EntropySettings(Settings):
    models: Distinct[LocalModelName] = Field(default=[])
    checkpoints: dict[Alias, ExternalCheckpoints] = Field(default={})
    questions: QuestionFile = DATA_DIRECTORY / "questions.jsonl"
    n_questions: Count | None = None
    prompts: Distinct[Alias] = Field(default=["librarian", "comedian", "assistant"])
    bystanders: Distinct[Alias] = Field(default=[])
    prompt_texts: DataFile = DATA_DIRECTORY / "personas.csv"
    training: TrainingSettings | None = Field(default_factory=TrainingSettings)
    max_tokens: Count = 768
    rationales: DataFile | None = None
    protocol: ProtocolName = "standard"
    level: Level = "trailing"
    filters: dict[Alias, Annotated[str, AfterValidator(_validate_pattern)]] = Field(default={})
    checks: CheckSettings | None = Field(default_factory=CheckSettings)
    decision: Decision | None = None

    @model_validator(mode="after")
    def resolve_defaults(self, info: ValidationInfo) -> Self:
        explicit_keys = set(self.model_fields_set)
        if self.rationales:
            if explicit_keys & {"max_tokens", "n_questions"} or (
                "training" in explicit_keys and self.training
            ):
                raise ValueError("'rationales' cannot be set with 'training', 'max_tokens' or 'n_questions'")
            self.prompts = self.prompts if "prompts" in explicit_keys else ["assistant"]
            self.checks = self.checks if "checks" in explicit_keys else None
        elif not (self.models or self.checkpoints):
            self.models = list_declared_models(info)
        if "training" not in explicit_keys and (self.rationales or self.checkpoints):
            self.training = None
        if self.training and not self.models:
            raise ValueError("'training' needs 'models' to train")
        if self.protocol == "published" and "level" not in explicit_keys:
            self.level = "published"
        if self.decision:
            self.decision.prompts = self.decision.prompts or self.prompts
        self._validate_consistency(info)
        return self

    @property
    def adapter_names(self) -> list[str]:
        combinations = product(self.models, self.training.source, self.training.arms) if self.training else []
        return [format_adapter_name(*combination) for combination in combinations]

    def _validate_consistency(self, info: ValidationInfo) -> None:
        if self.level == "published" and self.protocol != "published":
            raise ValueError("the level 'published' needs 'protocol: published'")
        if conflicts := {"published", "cues"} & set(self.filters):
            raise ValueError(f"'{min(conflicts)}' is a built-in filter; use another name in 'filters'")
        if self.decision and (unknown := set(self.decision.prompts) - set(self.prompts)):
            raise ValueError(f"the decision names '{min(unknown)}', which is not in 'prompts'")
        if not (self.training or self.checkpoints):
            return
        declared = set(list_declared_models(info, endpoints=True))
        if conflicts := set(self.checkpoints) & declared:
            raise ValueError(f"'{min(conflicts)}' names both checkpoints and a model; rename one")
        if conflicts := set(self.adapter_names) & {*declared, *self.checkpoints}:
            raise ValueError(f"'{min(conflicts)}' is the name of an adapter trained here; rename that model")
