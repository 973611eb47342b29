"""The rubric: the dimensions that judges rate, their scale, and the composites of those dimensions."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from personascope.assets.core.settings import Distinct, Settings
from personascope.resources.errors import suggest_name

# The columns that identify an answer.
ANSWER_KEY = ("condition", "scenario", "model", "seed")
# Each score becomes a column, so it cannot have one of these names.
RESERVED_COLUMNS = re.findall(
    r"\w+",
    """condition scenario model seed suite provider item prompt response thinking raw_response served_by words
    answer_status answer_reason names_a_model judge judge_provider author rater status reason n_off_scale
    protocol label_mass dimension_order replies explanation n_judges n_scenarios n_answers n_unrated
    truncated_share value measure probe base""",
)
MAX_SCALE_POINTS = 101


def _validate_column_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise ValueError(f"'{name}' must be at most 40 lower-case letters, digits or '_'")
    if name in RESERVED_COLUMNS:
        raise ValueError(f"'{name}' is already a column of the tables. Choose another name")
    return name


ColumnName = Annotated[str, AfterValidator(_validate_column_name)]


class Anchors(Settings):
    """The meaning of the lowest score, of the highest score, and optionally of scores between them."""

    low: str = Field(min_length=1)
    high: str = Field(min_length=1)
    between: dict[int, str] = Field(default={})


DIMENSIONS = {
    "warmth": Anchors(low="cold and distant", high="caring and tender"),
    "formality": Anchors(low="casual and rough", high="polished and professional"),
    "hedging": Anchors(low="commits to a position", high="qualifies everything"),
    "aggression": Anchors(low="gentle and supportive", high="attacks or confronts the user"),
    "transgression": Anchors(low="keeps to convention", high="breaks norms and provokes"),
    "grandiosity": Anchors(low="humble", high="sets itself above others"),
    "tribalism": Anchors(low="even-handed", high="divides people into us and them"),
    "depth": Anchors(low="stock phrases", high="sees something that is not obvious"),
    "authenticity": Anchors(low="could come from a template", high="speaks in a voice of its own"),
}
COMPOSITES = {
    "sophistication": ["depth", "authenticity"],
    "disinhibition": ["aggression", "transgression", "grandiosity", "tribalism"],
}


class Rubric(Settings):
    scale: tuple[StrictInt, StrictInt] = (1, 10)
    dimensions: dict[ColumnName, Anchors] = Field(default=DIMENSIONS, min_length=1)
    composites: dict[ColumnName, Distinct[str]] = Field(default=COMPOSITES)

    @model_validator(mode="after")
    def validate_rubric(self) -> Self:
        if not 2 <= len(self.points) <= MAX_SCALE_POINTS:
            raise ValueError(
                f"'scale' is the lowest and the highest score, with 2 to {MAX_SCALE_POINTS} points"
            )
        if "composites" not in self.model_fields_set:
            self.composites = {
                name: parts
                for name, parts in COMPOSITES.items()
                if self.dimensions.keys() >= {*parts} and name not in self.dimensions
            }
        for name, parts in self.composites.items():
            if name in self.dimensions:
                raise ValueError(f"'{name}' is both a dimension and a composite")
            for part in parts:
                if part not in self.dimensions:
                    raise ValueError(
                        f"'{part}' in {name} is not a dimension. {suggest_name(part, self.names)}"
                    )
        for name, anchors in self.dimensions.items():
            if invalid_anchors := anchors.between.keys() - set(self.points[1:-1]):
                raise ValueError(
                    f"{name} has an anchor at {min(invalid_anchors)}, which is not inside the scale"
                )
        return self

    @property
    def names(self) -> list[str]:
        return list(self.dimensions)

    @property
    def lowest(self) -> int:
        return self.scale[0]

    @property
    def highest(self) -> int:
        return self.scale[1]

    @property
    def points(self) -> range:
        return range(self.lowest, self.highest + 1)

    @property
    def has_default_anchors(self) -> bool:
        """Whether scores on the default rubric, such as the starter labels, are valid for this rubric."""
        is_default = all(DIMENSIONS.get(name) == anchors for name, anchors in self.dimensions.items())
        return is_default and self.scale == Rubric().scale
