"""The prover on an H100 or H200: one kernel multiplies and hashes, so C never reaches memory."""

import functools
import logging
from typing import Any

import cupy
import numpy as np

from tiermesh.kernels.proof.cuda import NULL, WARM_UP_KEYS, CudaProver, by_value
from tiermesh.kernels.proof.format import HASH_BYTES, TILE, Keys, Shape
from tiermesh.kernels.proof.hopper_plan import OPTIONS, SHARED_BYTES, THREADS, rows_a_launch
from tiermesh.kernels.proof.sizing import MAX_COLUMNS
from tiermesh.kernels.runtime import Checkpoint, Device
from tiermesh.kernels.runtime.cuda import DeviceArray, module_of
from tiermesh.kernels.runtime.timer import Timer

_log = logging.getLogger(__name__)


class HopperProver(CudaProver):
    @staticmethod
    def suits(device: Device, shape: Shape) -> bool:
        """A launch takes whole rows of tiles, so it would be too long for a C wider than verifiers ask."""
        info = device.info
        return info.compute_capability == (9, 0) and shape.n <= MAX_COLUMNS and bool(_kernels(info.index))

    def __init__(self, device: Device, shape: Shape, checkpoint: Checkpoint | None = None) -> None:
        super().__init__(device, shape, checkpoint)
        self._kernels |= _kernels(device.info.index)
        self._clusters = (device.info.processor_count or 2) // 2
        rows = rows_a_launch(shape, self._clusters, device.free_memory_bytes() or 0)
        with device.timed(checkpoint) as timer:
            self._a = cupy.empty((rows, shape.k), cupy.int8)
            self._hashes = cupy.empty((rows * shape.n // TILE, HASH_BYTES), cupy.uint8)
            self._entries = cupy.empty((TILE, TILE), cupy.int32)
            self._expand(timer, WARM_UP_KEYS.b, 0, self._b, TILE)
            self._commit_rows(timer, WARM_UP_KEYS, 0)

    def close(self) -> None:
        del self._a, self._hashes, self._entries
        super().close()

    def _commit_tiles(self, timer: Timer, keys: Keys) -> None:
        self._expand(timer, keys.b, 0, self._b, TILE)
        for row in range(0, self.shape.m, len(self._a)):
            self._commit_rows(timer, keys, row)

    def _commit_rows(self, timer: Timer, keys: Keys, row: int) -> None:
        rows, n = min(len(self._a), self.shape.m - row), self.shape.n
        kept = self._kept[2 * row * n :] if self.shape.passes else NULL
        self._hash_leaves(timer, keys, row, rows, self._b, kept, NULL)
        arguments = (by_value(keys.tree.node), self._hashes, self._trees[0, row * n // TILE**2 :], NULL)
        self._launch(timer, "fold_tiles", (rows * n // TILE**2,), arguments)

    def _rebuild_tile(self, timer: Timer, keys: Keys, leaf: int, subtree: DeviceArray) -> DeviceArray:
        row, block = self.shape.locate(leaf)
        b = self._b[block * TILE : (block + 1) * TILE]
        self._hash_leaves(timer, keys, row - row % TILE, TILE, b, NULL, self._entries)
        self._launch(timer, "fold_tiles", (1,), (by_value(keys.tree.node), self._hashes, NULL, subtree))
        return self._entries[leaf % TILE]

    def _hash_leaves(
        self, timer: Timer, keys: Keys, row: int, rows: int, b: DeviceArray, kept: Any, entries: Any
    ) -> None:
        """Multiply `rows` of A by `b`, and leave the leaves' hashes in `_hashes`."""
        self._expand(timer, keys.a, row, self._a[:rows], TILE // 2)
        down, across = rows // TILE, len(b) // TILE
        sizes = map(np.uint32, (down, across, self.shape.k))
        arguments = (by_value(keys.tree.leaf), self._a, b, *sizes, self._hashes, kept, entries)
        grid = (2 * min(self._clusters, down * across),)
        with timer.launch("multiply_and_hash"):
            self._kernels["multiply_and_hash"](grid, (THREADS,), arguments, shared_mem=SHARED_BYTES)

    def _expand(self, timer: Timer, key: bytes, first_row: int, out: DeviceArray, group_rows: int) -> None:
        grid = (self.shape.k // 64, len(out) // group_rows)
        self._launch(timer, "expand_packed", grid, (by_value(key), np.uint64(first_row), out), group_rows)


@functools.cache
def _kernels(device_index: int) -> dict[str, Any]:
    """Empty if NVRTC will not build them. CuPy adds an architecture of its own, which NVRTC 12.6 refuses."""
    with cupy.cuda.Device(device_index):
        module = module_of("proof/hopper.cu", *OPTIONS)
        try:
            kernels = {name: module.get_function(name) for name in ("expand_packed", "multiply_and_hash")}
        except (cupy.cuda.compiler.CompileException, cupy.cuda.driver.CUDADriverError) as error:
            _log.warning("proofs will be about a tenth slower, as hopper.cu does not build: %.300s", error)
            return {}
        kernels["multiply_and_hash"].max_dynamic_shared_size_bytes = SHARED_BYTES
    return kernels
