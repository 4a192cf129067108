"""The prover on any GPU: cuBLAS multiplies one panel of C at a time, and each is hashed as it appears.

The panel's size is the one at which timing shows cuBLAS to be fastest on this card.
"""

import time

import cupy
import numpy as np

from tiermesh.kernels.matmul.cuda import gemm
from tiermesh.kernels.proof.cuda import NULL, WARM_UP_KEYS, CudaProver, by_value, tree_keys
from tiermesh.kernels.proof.format import TILE, Keys, Shape
from tiermesh.kernels.runtime import Checkpoint, Device
from tiermesh.kernels.runtime.cuda import DeviceArray
from tiermesh.kernels.runtime.timer import Timer

Panel = tuple[int, int]

_CANDIDATES = ((1024, 1024), (2048, 2048), (4096, 4096), (4096, 8192), (8192, 4096), (8192, 8192))
_TRIAL_K = 32_768
_LONGEST_LAUNCH_SECONDS = 0.025
# Operations a second, by device and panel.
_rates: dict[tuple[str, Panel], float] = {}


class PanelProver(CudaProver):
    def __init__(self, device: Device, shape: Shape, checkpoint: Checkpoint | None = None) -> None:
        self._rows, self._columns = _best_panel(device, shape, checkpoint)
        super().__init__(device, shape, checkpoint)
        with device.timed(checkpoint) as timer:
            self._a = cupy.empty((self._rows, shape.k), cupy.int8)
            self._c = cupy.empty(self._rows * self._columns, cupy.int32)
            # cuBLAS loads a kernel on its first use, and a partial last panel may need another.
            self._expand(timer, WARM_UP_KEYS.b, 0, self._b)
            for rows in {self._rows, shape.m % self._rows or self._rows}:
                self._commit_rows(timer, WARM_UP_KEYS, 0, rows)

    def close(self) -> None:
        del self._a, self._c
        super().close()

    def _commit_tiles(self, timer: Timer, keys: Keys) -> None:
        self._expand(timer, keys.b, 0, self._b)
        for row in range(0, self.shape.m, self._rows):
            self._commit_rows(timer, keys, row, min(self._rows, self.shape.m - row))

    def _commit_rows(self, timer: Timer, keys: Keys, row: int, rows: int) -> None:
        across = self.shape.n // TILE
        self._expand(timer, keys.a, row, self._a[:rows])
        for column in range(0, self.shape.n, self._columns):
            b = self._b[column : column + self._columns]
            with timer.launch("gemm"):
                gemm(b, self._a[:rows], self._c)
            first_tile = np.uint64(row // TILE * across + column // TILE)
            place = (np.uint32(rows), first_tile, np.uint32(across))
            arguments = (tree_keys(keys.tree), self._c, *place, self._trees[0], self._kept, NULL)
            self._launch(timer, "commit_tiles", (rows // TILE, len(b) // TILE), arguments)

    def _rebuild_tile(self, timer: Timer, keys: Keys, leaf: int, subtree: DeviceArray) -> DeviceArray:
        row, block = self.shape.locate(leaf)
        self._expand(timer, keys.a, row - row % TILE, self._a[:TILE])
        with timer.launch("gemm"):
            gemm(self._b[block * TILE : (block + 1) * TILE], self._a[:TILE], self._c)
        place = (np.uint32(TILE), np.uint64(0), np.uint32(1))
        self._launch(
            timer, "commit_tiles", (1,), (tree_keys(keys.tree), self._c, *place, NULL, NULL, subtree)
        )
        return self._c[leaf % TILE : TILE * TILE : TILE]

    def _expand(self, timer: Timer, key: bytes, first_row: int, out: DeviceArray) -> None:
        blocks = self.shape.k // 64
        arguments = (by_value(key), np.uint64(first_row), np.uint32(blocks), out)
        self._launch(timer, "expand", (len(out), -(-blocks // 64)), arguments, threads=64)


def _best_panel(device: Device, shape: Shape, checkpoint: Checkpoint | None = None) -> Panel:
    """Rows and columns of the fastest panel that fits beside the proof and keeps launches short."""
    spare = (device.free_memory_bytes() or 0) - shape.kept_bytes - shape.n * shape.k
    best, best_rate = (TILE, TILE), 0.0
    for rows, columns in _CANDIDATES:
        needed = (rows + columns) * max(shape.k, _TRIAL_K) + 4 * rows * columns
        if needed > spare / 2 or rows > shape.m or columns > shape.n:
            continue
        key = (device.info.uuid, (rows, columns))
        if key not in _rates:
            _rates[key] = _trial(device, rows, columns, checkpoint)
        if 2 * rows * columns * shape.k / _rates[key] > _LONGEST_LAUNCH_SECONDS:
            break
        # Trials are noisy, and a larger panel also hashes more efficiently, so it wins a near tie.
        if _rates[key] > 0.97 * best_rate:
            best, best_rate = (rows, columns), max(best_rate, _rates[key])
    return best


def _trial(device: Device, rows: int, columns: int, checkpoint: Checkpoint | None) -> float:
    with device.timed(checkpoint) as timer:
        # Zeros would draw less power, and so run faster than a proof can.
        words = cupy.arange((rows + columns) * _TRIAL_K // 4, dtype=cupy.uint32)
        words *= words
        words *= 0x9E3779B1
        operands = words.view(cupy.int8).reshape(-1, _TRIAL_K)
        out = cupy.empty(rows * columns, cupy.int32)
        seconds = []
        for _ in range(4):
            started = time.perf_counter()
            with timer.launch("panel_trial"):
                gemm(operands[rows:], operands[:rows], out)
            timer.wait()
            seconds.append(time.perf_counter() - started)
    return 2 * rows * columns * _TRIAL_K / min(seconds)
