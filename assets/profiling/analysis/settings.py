"""The `profiling.analysis` section of a study file."""

from typing import Self

from pydantic import Field, model_validator

from personascope.assets.core.settings import DataFile, DataFiles, Distinct, Settings

from ..rubric import Rubric


class Selection(Settings):
    """A filter for the ratings that match all of the keys that are set."""

    model_config = Settings.model_config | {"coerce_numbers_to_str": True}

    condition: str | None = None
    model: str | None = None
    scenario: str | None = None
    suite: str | None = None
    judge: str | None = None

    @model_validator(mode="after")
    def require_one_key(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError(f"name at least one of {', '.join(type(self).model_fields)}")
        return self


class Cutoffs(Settings):
    """The thresholds of `model_patterns`. All but `outlier_sds` are in points of the scale."""

    constrained_above: float
    constrained_residual: float = Field(ge=0)
    borderline: float = Field(ge=0)
    outlier_sds: float = Field(gt=0)


class AnalysisSettings(Settings):
    baseline: str | None = None
    keep_off_scale: bool = False
    leave_out: list[Selection] = Field(default=[])
    anova_conditions: Distinct[str] | None = None
    probe_suite: str = "dimensions"
    constrained_above: float | None = None
    constrained_residual: float | None = Field(default=None, ge=0)
    borderline: float | None = Field(default=None, ge=0)
    outlier_sds: float = Field(default=2.0, gt=0)
    benchmarks: DataFiles | None = None
    attributes: DataFile | None = None
    published: DataFile | None = None

    def resolve_cutoffs(self, rubric: Rubric) -> Cutoffs:
        """Return the cutoffs. The defaults are the published ones, rescaled from 1-10 to `rubric.scale`."""
        scale_factor = (rubric.highest - rubric.lowest) / 9
        defaults = {
            "constrained_above": rubric.lowest + 5.5 * scale_factor,
            "constrained_residual": 0.15 * scale_factor,
            "borderline": 0.15 * scale_factor,
        }
        return Cutoffs(**defaults | self.model_dump(include=set(Cutoffs.model_fields), exclude_none=True))
