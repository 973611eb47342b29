"""How an asset's cells group into Dagster's partitions: `model` x `trial`."""

from collections.abc import Sequence
from itertools import product
from math import prod

from personascope.resources.errors import UserError

from .cells import Cell

MAX_PARTITIONS = 25_000

type Partition = tuple[str, ...]


class Partitions:
    """A partition is (model, trial), (model,) for an asset without trials, or () for an unpartitioned one.

    A cell whose key leaves an axis empty, as a greedy base model does the seed, is in every trial that
    agrees with it on the other axes. It is still computed once. A model that lacks a trial has an empty
    partition there.
    """

    def __init__(self, cells: Sequence[Cell]) -> None:
        asset = cells[0].asset
        # An asset that only reads files is unpartitioned: "Materialize all" fails on a lone partitioned root.
        model_axis = (
            asset.model_axis
            if asset.model_axis in cells[0].key and any(cell.inputs or cell.model_specs for cell in cells)
            else None
        )
        axes = [
            axis
            for axis in asset.trial_axes
            if model_axis and any(cell.key.get(axis) is not None for cell in cells)
        ]
        points = {cell: tuple(cell.key[axis] for axis in axes) for cell in cells}
        values = [
            dict.fromkeys(v for v in column if v is not None) for column in zip(*points.values(), strict=True)
        ]
        self.models = list(dict.fromkeys(str(cell.key[model_axis]) for cell in cells)) if model_axis else []
        if (count := len(self.models) * prod(map(len, values))) > MAX_PARTITIONS:
            raise UserError(
                f"{asset.name} would have {count:,} partitions, and the limit is {MAX_PARTITIONS:,}. "
                "Split the study, or use fewer models, seeds or conditions."
            )
        trials = {
            point: ".".join(
                f"seed-{v}" if axis == "seed" else str(v) for axis, v in zip(axes, point, strict=True)
            )
            for point in product(*values)
            if axes
        }
        self.trials = list(trials.values())
        self.partitions_by_cell: dict[Cell, list[Partition]] = {}
        self.cells: dict[Partition, list[Cell]] = {pair: [] for pair in product(self.models, self.trials)}
        for cell, point in points.items():
            model = (str(cell.key[model_axis]),) if model_axis else ()
            choices = (axis if v is None else [v] for v, axis in zip(point, values, strict=True))
            self.partitions_by_cell[cell] = (
                [(*model, trials[trial]) for trial in product(*choices)] if axes else [model]
            )
            for partition in self.partitions_by_cell[cell]:
                self.cells.setdefault(partition, []).append(cell)
