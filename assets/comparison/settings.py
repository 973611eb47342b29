"""The `report` section of a study file."""

from personascope.assets.core.settings import Count, Settings


class ComparisonSettings(Settings):
    probe_sample: Count = 200
