"""The dependency graph of a study file's cells and assets."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

from personascope.resources.errors import UserError, suggest_name

from .asset_function import AssetFunction
from .cells import Cell, ModelSpec
from .settings import Depth

if TYPE_CHECKING:
    from .study import Study


class Graph:
    """`requested_cells` and all cells upstream of them. `cells` and `assets` are in topological order.

    `studies` maps each asset to the study that declared it.
    """

    def __init__(
        self, requested_cells: Iterable[Cell], studies: Mapping[AssetFunction, "Study"] | None = None
    ) -> None:
        self.cells = _sort_topologically(requested_cells, lambda cell: cell.inputs)
        self.studies = studies or {}
        self._cells_by_asset: dict[AssetFunction, list[Cell]] = {}
        self._depths: dict[Hashable, set[Depth | None]] = defaultdict(set)
        for cell in self.cells:
            self._cells_by_asset.setdefault(cell.asset, []).append(cell)
            for spec in cell.model_specs.values():
                self._depths[spec.base].add(spec.depth)
        self._upstream_assets = {
            asset: list(dict.fromkeys(upstream.asset for cell in cells for upstream in cell.inputs))
            for asset, cells in self._cells_by_asset.items()
        }
        self.assets = _sort_topologically(self._cells_by_asset, self.get_upstream_assets)

    def get_cells(self, asset: AssetFunction) -> list[Cell]:
        return self._cells_by_asset.get(asset, [])

    def get_upstream_assets(self, asset: AssetFunction) -> list[AssetFunction]:
        return self._upstream_assets.get(asset, [])

    def get_group(self, asset: AssetFunction) -> str:
        return self.studies[asset].group

    def get_asset(self, name: str) -> AssetFunction:
        assets = {asset.name: asset for asset in self.assets}
        if name not in assets:
            raise UserError(f"This study has no asset '{name}'. {suggest_name(name, assets)}")
        return assets[name]

    def select_assets(self, names: Iterable[str]) -> list[AssetFunction]:
        """Return the named assets and groups with everything upstream of them, or all assets for no names."""
        requested = []
        for name in names:
            matches = [asset for asset in self.assets if name in (asset.name, self.get_group(asset))]
            if not matches:
                valid = dict.fromkeys([*map(self.get_group, self.assets), *(a.name for a in self.assets)])
                raise UserError(f"This study has no asset or group '{name}'. {suggest_name(name, valid)}")
            requested += matches
        required = set(_sort_topologically(requested, self.get_upstream_assets))
        return [asset for asset in self.assets if asset in required or not requested]

    def count_required_blocks(self, model: ModelSpec, block_count: int) -> int | None:
        """Return how many blocks of `model` the graph reads, so that one load serves it all. None is all."""
        depths = self._depths[model.base]
        layers = [depth.get_layer(block_count) for depth in depths if depth]
        return min(max(layers), block_count) if len(layers) == len(depths) else None


def _sort_topologically[Node](
    roots: Iterable[Node], get_inputs: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """Return `roots` and their ancestors in depth-first post-order. Fingerprints depend on this order."""
    ordered: dict[Node, None] = {}
    visited: set[Node] = set()

    def visit_node(node: Node) -> None:
        if node not in visited:
            visited.add(node)
            for upstream in get_inputs(node):
                visit_node(upstream)
            ordered[node] = None

    for node in roots:
        visit_node(node)
    return list(ordered)
