"""Groups cells into tasks, and orders the tasks so that each model is loaded once."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from personascope.assets.core import AssetFunction, Cell
from personascope.assets.core.partitions import Partitions


@dataclass(eq=False)
class Task:
    """All cells of one asset for one model. `base` is the weights that they need, if any."""

    asset: AssetFunction
    model: str | None
    base: Hashable
    cells: list[Cell] = field(default_factory=list)
    dependencies: set["Task"] = field(default_factory=set)


def sort_tasks(tasks: list[Task]) -> list[Task]:
    """Return the execution order of `tasks`, which must be in topological order.

    It keeps the loaded weights while they have ready tasks, then prefers weights that depend on no others.
    """
    remaining = {task: index for index, task in enumerate(tasks)}
    sorter = TopologicalSorter({task: task.dependencies for task in remaining})
    sorter.prepare()
    sorted_tasks: list[Task] = []
    ready: list[Task] = []
    loaded_base: Hashable = None
    while remaining:
        ready = sorted([*ready, *sorter.get_ready()], key=remaining.__getitem__)
        task = next((task for task in ready if task.base in (None, loaded_base)), None)
        if task is None:
            blocked_bases = _find_blocked_bases(list(remaining))
            task = next((task for task in ready if task.base not in blocked_bases), ready[0])
            loaded_base = task.base
        ready.remove(task)
        del remaining[task]
        sorter.done(task)
        sorted_tasks.append(task)
    return sorted_tasks


def build_tasks(partitions_by_asset: dict[AssetFunction, Partitions]) -> list[Task]:
    tasks: dict[tuple[AssetFunction, str | None], Task] = {}
    task_by_cell: dict[Cell, Task] = {}
    for asset, partitions in partitions_by_asset.items():
        for cell, (partition, *_) in partitions.partitions_by_cell.items():
            model = partition[0] if partition else None
            task = task_by_cell[cell] = tasks.setdefault((asset, model), Task(asset, model, cell.base))
            task.cells.append(cell)
            task.dependencies.update(task_by_cell[upstream] for upstream in cell.inputs)
    return list(tasks.values())


def _find_blocked_bases(tasks: list[Task]) -> set[Hashable]:
    """Return the weights that have a task downstream of other weights. `tasks` is in topological order."""
    upstream_bases: dict[Task, set[Hashable]] = {}
    for task in tasks:
        upstream_bases[task] = {task.base}.union(*(upstream_bases.get(t, ()) for t in task.dependencies))
    return {task.base for task, bases in upstream_bases.items() if bases - {None, task.base}}
