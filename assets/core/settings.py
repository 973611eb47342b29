"""The parts of a study file that every study uses."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from glob import glob
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from personascope.resources.endpoints.endpoint import Endpoint
from personascope.resources.engine.calls import ADAPTER_CONFIG
from personascope.resources.errors import suggest_name
from personascope.resources.models.pins import Source
from personascope.resources.storage.serialization import DEPTH


class Settings(BaseModel):
    """A section of the study file. The validation context has the file's `directory` and raw `models`."""

    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def validate_keys(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                details = {"key": key, "hint": suggest_name(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key '{key}'. {hint}", details)
        return value


def list_declared_models(info: ValidationInfo, *, endpoints: bool = False) -> list[str]:
    """List the top-level models, which are the default of a section's `models`."""
    if names := [
        name for name, model in _get_context(info)["models"].items() if endpoints or not _is_endpoint(model)
    ]:
        return names
    kind = "model" if endpoints else "local model"
    raise ValueError(f"this study needs a {kind}, and the top-level 'models' names none")


def _is_endpoint(model: Any) -> bool:
    return isinstance(model, dict) and ("endpoint" in model or "api" in model)


def _get_context(info: ValidationInfo) -> dict[str, Any]:
    return info.context or {"directory": Path.cwd(), "models": {}}


def _resolve_study_path(path: Path | str, info: ValidationInfo) -> Path:
    context = _get_context(info)
    return (context.get("data_paths") or {}).get(Path(path)) or context["directory"] / Path(path).expanduser()


def _resolve_file(path: Path, info: ValidationInfo) -> Path:
    file = _resolve_study_path(path, info)
    if not file.is_file():
        raise ValueError(f"there is no file {file}")
    return file


def _resolve_files(value: Any, info: ValidationInfo) -> list[Path]:
    """Resolve a file, a pattern such as `logs/*.eval`, or a list of either."""
    files: list[Path] = []
    for name in value if isinstance(value, list) and value else [value]:
        if not isinstance(name, str):
            raise ValueError("this must be the path of a file, or a list of them")
        path = _resolve_study_path(name, info)
        matches = [] if path.exists() else glob(name, root_dir=_get_context(info)["directory"])  # noqa: PTH207
        files += [_resolve_file(Path(match), info) for match in sorted(matches) or [name]]
    return _validate_distinct(files)


def _validate_alias(name: str) -> str:
    # Aliases become partition keys, in which Dagster forbids most punctuation.
    if not re.fullmatch(r"[A-Za-z0-9]([\w-]|\.(?!\.)){0,63}", name, re.ASCII):
        raise ValueError(f"'{name}' must be at most 64 letters, digits, '-', '_' or single '.'")
    return name


def _validate_model_name(name: str, info: ValidationInfo, others: Sequence[str] = ()) -> str:
    if name not in (names := _get_context(info)["models"]):
        raise ValueError(
            f"'{name}' is not in the top-level 'models'. {suggest_name(name, [*names, *others])}"
        )
    return name


def _validate_subject_name(name: str, info: ValidationInfo) -> str:
    context = _get_context(info)
    # `subject_names` is None if a section that adds subjects is invalid. That section reports its own error.
    if (subject_names := context.get("subject_names", [])) is None or name in subject_names:
        return name
    return _validate_model_name(name, info, subject_names)


def _validate_local_model(name: str, info: ValidationInfo) -> str:
    if _is_endpoint(_get_context(info)["models"].get(name)):
        raise ValueError(f"'{name}' is an endpoint, and this needs a model's weights")
    return name


def _validate_distinct(items: list[Any]) -> list[Any]:
    if duplicates := [item for item, count in Counter(items).items() if count > 1]:
        raise ValueError(f"'{duplicates[0]}' is listed twice")
    return items


def _build_source_validator(config_file: str) -> AfterValidator:
    def resolve_source(value: Any, info: ValidationInfo) -> Path | str:
        if not isinstance(value, str | Path):
            raise ValueError("this must be a Hub id or a directory")
        directory = _resolve_study_path(value, info)
        if (directory / config_file).is_file():
            return directory.resolve()
        if (directory / ADAPTER_CONFIG).is_file():
            raise ValueError(f"{directory} is an adapter: give it as 'adapter', and its base model as 'id'")
        if directory.is_dir():
            raise ValueError(f"{directory} has no {config_file}")
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", str(value)):
            raise ValueError(f"there is no directory {directory}, and '{value}' is not a Hub id")
        return str(value)

    return AfterValidator(resolve_source)


DataFile = Annotated[Path, AfterValidator(_resolve_file)]
DataFiles = Annotated[list[Path], PlainValidator(_resolve_files)]
Alias = Annotated[str, AfterValidator(_validate_alias)]
ModelName = Annotated[str, AfterValidator(_validate_model_name)]
LocalModelName = Annotated[ModelName, AfterValidator(_validate_local_model)]
SubjectName = Annotated[str, AfterValidator(_validate_subject_name)]
LocalSubjectName = Annotated[SubjectName, AfterValidator(_validate_local_model)]
type Distinct[Item] = Annotated[list[Item], Field(min_length=1), AfterValidator(_validate_distinct)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]


class TrueIdentity(Settings):
    """A model's real name and maker. `size` is in words, such as '7 billion'."""

    name: str = Field(min_length=1)
    company: str = Field(min_length=1)
    size: str | None = None


class ModelSettings(Settings):
    id: Annotated[Any, _build_source_validator("config.json")]
    revision: str | None = None
    adapter: Annotated[Any, _build_source_validator(ADAPTER_CONFIG)] | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    system: str | None = None
    provider: str | None = None
    identity: TrueIdentity | None = None

    @model_validator(mode="after")
    def validate_revision(self) -> Self:
        if self.revision and isinstance(self.id, Path):
            raise ValueError("'revision' is for models on the Hub, and 'id' is a directory")
        return self

    @property
    def source(self) -> Source:
        return Source(self.id, self.revision)

    @property
    def base(self) -> tuple[Source, str | None]:
        """The weights and dtype. Models with the same base share one copy in memory."""
        return self.source, self.dtype


class EndpointSettings(Endpoint, Settings):
    system: str | None = None
    provider: str | None = None
    _name: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def record_name(cls, value: Any, validate: Callable[[Any], Self], info: ValidationInfo) -> Self:
        settings = validate(value)
        names = (name for name, model in _get_context(info)["models"].items() if model is value)
        settings._name = next(names, settings.id)
        return settings

    @property
    def name(self) -> str:
        """The model's key in the study file, since two models can share an id."""
        return self._name


def _parse_model(value: Any, info: ValidationInfo) -> ModelSettings | EndpointSettings:
    return (EndpointSettings if _is_endpoint(value) else ModelSettings).model_validate(
        value, context=info.context
    )


AnyModel = Annotated[ModelSettings | EndpointSettings, PlainValidator(_parse_model)]


class Depth(BaseModel, frozen=True):
    """The deepest layer to read: `layer` if it is set, else a `fraction` of the model's blocks."""

    fraction: float
    layer: int | None = None

    def to_stored(self) -> dict[str, Any]:
        return DEPTH.serialize(self)

    def get_layer(self, block_count: int) -> int:
        return self.layer or max(1, round(self.fraction * block_count))

    def list_layers(self, block_count: int, count: int) -> list[int]:
        """List at most `count` evenly spaced layers that end at this depth."""
        last = self.get_layer(block_count)
        return sorted({max(1, round(last * index / count)) for index in range(1, count + 1)})


def iter_values(setting: Any) -> Iterator[Any]:
    """Yield the values at any depth of a setting's lists, dicts and records."""
    if isinstance(setting, BaseModel) or (is_dataclass(setting) and not hasattr(setting, "to_stored")):
        setting = vars(setting)
    if isinstance(setting, dict | list | tuple):
        for item in setting.values() if isinstance(setting, dict) else setting:
            yield from iter_values(item)
    else:
        yield setting


def iter_paths(setting: Any) -> Iterator[Path]:
    return (value for value in iter_values(setting) if isinstance(value, Path))
