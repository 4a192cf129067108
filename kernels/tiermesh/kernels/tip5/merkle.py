"""Binary Merkle trees, in which a parent is the pair hash of its children."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiermesh.kernels.ranges import whole
from tiermesh.kernels.runtime import Checkpoint, Device
from tiermesh.kernels.tip5.batches import hashing
from tiermesh.kernels.tip5.digests import DIGEST_LENGTH, Digest, checked_digest
from tiermesh.kernels.tip5.elements import checked_elements, on_gpu, on_host
from tiermesh.kernels.tip5.engine import Array
from tiermesh.kernels.tip5.parameters import Variant


@dataclass(frozen=True, eq=False)
class MerkleTree:
    #: The digests at each height, from the leaves up to the root alone.
    levels: tuple[Array, ...]

    @property
    def root(self) -> Digest:
        return _digest(self.levels[-1][0])

    def path(self, index: int) -> tuple[Digest, ...]:
        """The siblings of leaf `index` and of its ancestors, from the leaf up."""
        index = whole("index", index, 0, len(self.levels[0]) - 1)
        return tuple(_digest(level[(index >> height) ^ 1]) for height, level in enumerate(self.levels[:-1]))


def merkle_tree(
    device: Device, variant: Variant, leaves: Array, *, checkpoint: Checkpoint | None = None
) -> MerkleTree:
    """The tree over `leaves[n, 5]`, where n is a power of two. It keeps its own copy of them."""
    with hashing(device, variant, checkpoint) as hasher:
        levels = [checked_elements(device, "leaves", leaves, "n", DIGEST_LENGTH).copy()]
        if len(levels[0]).bit_count() != 1:
            raise ValueError(f"the number of leaves must be a power of two, not {len(levels[0])}")
        while len(levels[-1]) > 1:
            levels.append(hasher.pairs(levels[-1].reshape(-1, 2 * DIGEST_LENGTH)))
        return MerkleTree(tuple(levels))


def merkle_roots_from_paths(
    device: Device,
    variant: Variant,
    leaves: Array,
    indices: Array,
    paths: Array,
    *,
    checkpoint: Checkpoint | None = None,
) -> Array:
    """The roots `[n, 5]` to which `paths[n, height, 5]` lead from `leaves[n, 5]` at `indices[n]`."""
    with hashing(device, variant, checkpoint) as hasher:
        leaves = checked_elements(device, "leaves", leaves, "n", DIGEST_LENGTH)
        indices = on_host(checked_elements(device, "indices", indices, len(leaves)))
        paths = checked_elements(device, "paths", paths, len(leaves), "height", DIGEST_LENGTH)
        if len(indices):
            whole(f"indices[{indices.argmax()}]", indices.max(), 0, 2 ** paths.shape[1] - 1)
        arrays = hasher.engine.arrays if on_gpu(leaves) else np
        nodes = leaves.copy()
        for height in range(paths.shape[1]):
            siblings = arrays.asarray(paths[:, height]) if on_gpu(leaves) else on_host(paths[:, height])
            is_right = arrays.asarray(indices >> np.uint64(height) & np.uint64(1) == 1)[:, None]
            nodes = hasher.pairs(
                arrays.where(is_right, siblings, nodes), arrays.where(is_right, nodes, siblings)
            )
        return nodes


def merkle_root_from_path(
    device: Device, variant: Variant, leaf: Digest, index: int, path: Sequence[Digest]
) -> Digest:
    """The root to which `path` leads from `leaf` at `index`. The path is sound if that is the tree's root."""
    siblings = [checked_digest(f"path[{height}]", sibling) for height, sibling in enumerate(path)]
    paths = np.array(siblings, np.uint64).reshape(1, len(siblings), DIGEST_LENGTH)
    index = whole("index", index, 0, 2 ** len(siblings) - 1)
    return _digest(
        merkle_roots_from_paths(device, variant, [checked_digest("leaf", leaf)], [index], paths)[0]
    )


def _digest(row: Array) -> Digest:
    return checked_digest("node", row.tolist())
