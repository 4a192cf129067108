"""The prover on a GPU, apart from how it multiplies: the trees, the hold and the openings.

B stays resident, and A is expanded some rows at a time. Only the trees above the tiles are kept.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import cupy
import numpy as np

from tiermesh.kernels.proof.format import (
    HASH_BYTES,
    TILE,
    Keys,
    Opening,
    Sample,
    Shape,
    TreeKeys,
    level_sizes,
    path_positions,
)
from tiermesh.kernels.proof.prover import Prover
from tiermesh.kernels.runtime import Checkpoint, Device
from tiermesh.kernels.runtime.cuda import CudaDevice, DeviceArray
from tiermesh.kernels.runtime.timer import Timer

NULL = np.uint64(0)
WARM_UP_KEYS = Keys(bytes(32), bytes(32), TreeKeys(bytes(32), bytes(32)))
_TILE_NODES = 2 * TILE - 1
# 2 GB a launch: under 25 ms on the slowest supported card.
_HOLD_TILES_A_LAUNCH = 16_384


class CudaProver(Prover):
    """A subclass multiplies, and lays B out as it needs."""

    def __init__(self, device: Device, shape: Shape, checkpoint: Checkpoint | None = None) -> None:
        super().__init__(device, shape, checkpoint)
        names = ("expand", "commit_tiles", "fold_tiles", "hold_tiles", "tree_level")
        self._kernels = {name: cast(CudaDevice, device).kernel("proof/proof.cu", name) for name in names}
        device.release_memory()
        with device.timed(checkpoint):
            self._b = cupy.empty((shape.n, shape.k), cupy.int8)
            self._kept: DeviceArray = cupy.empty(shape.kept_bytes, cupy.uint8) if shape.passes else NULL
            tree_nodes = sum(level_sizes(shape.tile_count))
            self._trees = cupy.empty((1 + shape.passes, tree_nodes, HASH_BYTES), cupy.uint8)

    def close(self) -> None:
        del self._b, self._kept, self._trees
        self._device.release_memory()

    @abstractmethod
    def _commit_tiles(self, timer: Timer, keys: Keys) -> None:
        """Fill the lowest level of C's tree, and what is kept."""

    @abstractmethod
    def _rebuild_tile(self, timer: Timer, keys: Keys, leaf: int, subtree: DeviceArray) -> DeviceArray:
        """Write all the nodes of the leaf's tile to `subtree`, and return a view of the leaf's entries."""

    def _multiply(self, timer: Timer, keys: Keys) -> bytes:
        self._commit_tiles(timer, keys)
        return self._finish_tree(timer, keys.tree, self._trees[0])

    def _hash_kept(self, timer: Timer, number: int) -> bytes:
        keys, tree = self._pass_keys[number], self._trees[1 + number]
        for first in range(0, self.shape.tile_count, _HOLD_TILES_A_LAUNCH):
            grid = (min(_HOLD_TILES_A_LAUNCH, self.shape.tile_count - first),)
            self._launch(
                timer, "hold_tiles", grid, (tree_keys(keys), self._kept, np.uint64(first), tree, NULL)
            )
        return self._finish_tree(timer, keys, tree)

    def _open(self, timer: Timer, keys: Keys, samples: Sequence[Sample]) -> list[Opening]:
        entries = cupy.empty((len(samples), TILE), cupy.int32)
        subtrees = cupy.empty((len(samples), 2, _TILE_NODES, HASH_BYTES), cupy.uint8)
        for index, sample in enumerate(samples):
            entries[index] = self._rebuild_tile(timer, keys, sample.leaf, subtrees[index, 0])
            if self.shape.passes:
                hold_keys, tile = tree_keys(self._pass_keys[sample.hold_pass]), np.uint64(sample.leaf // TILE)
                self._launch(
                    timer, "hold_tiles", (1,), (hold_keys, self._kept, tile, NULL, subtrees[index, 1])
                )
        with timer.launch("read_paths", "transfer"):
            lower, leaves = subtrees.get(), entries.get()
            paths = self._paths(samples, lower[:, 0], [0] * len(samples))
            hold_paths = [b""] * len(samples)
            if self.shape.passes:
                hold_paths = self._paths(samples, lower[:, 1], [1 + sample.hold_pass for sample in samples])
        return [Opening(leaf.tobytes(), *both) for leaf, *both in zip(leaves, paths, hold_paths, strict=True)]

    def _paths(self, samples: Sequence[Sample], subtrees: Any, trees: list[int]) -> list[bytes]:
        """Each sample's siblings within its tile, and then above it in the tree named for it."""
        above = [list(path_positions(self.shape.tile_count, sample.leaf // TILE)) for sample in samples]
        wanted = [
            tree * self._trees.shape[1] + at for tree, path in zip(trees, above, strict=True) for at in path
        ]
        nodes = iter(self._trees.reshape(-1, HASH_BYTES)[cupy.asarray(wanted, cupy.int64)].get())
        return [
            subtree[list(path_positions(TILE, sample.leaf % TILE))].tobytes()
            + b"".join(next(nodes).tobytes() for _ in path)
            for sample, subtree, path in zip(samples, subtrees, above, strict=True)
        ]

    def _finish_tree(self, timer: Timer, keys: TreeKeys, tree: DeviceArray) -> bytes:
        start = 0
        for size in level_sizes(self.shape.tile_count)[:-1]:
            arguments = (by_value(keys.node), tree[start:], np.uint64(size))
            self._launch(timer, "tree_level", (-(-size // (2 * TILE)),), arguments)
            start += size
        return bytes(tree[-1].get())

    def _launch(
        self, timer: Timer, name: str, grid: tuple[int, ...], arguments: tuple[Any, ...], threads: int = TILE
    ) -> None:
        with timer.launch(name):
            self._kernels[name](grid, (threads,), arguments)


def by_value(data: bytes) -> Any:
    """CuPy passes a one-element structured array as a struct."""
    return np.frombuffer(data, np.dtype([("words", "<u4", len(data) // 4)])).copy()


def tree_keys(keys: TreeKeys) -> Any:
    return by_value(keys.leaf + keys.node)
