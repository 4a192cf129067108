"""Ed25519 on a GPU: builds tables, and launches the kernels on a batch, part by part."""

import functools
from dataclasses import dataclass
from typing import Any, cast

import cupy
import numpy as np

from tiermesh.kernels.ed25519.batch import Array, Batch, on_gpu
from tiermesh.kernels.ed25519.shapes import BASE_SHAPE, ENTRY_BYTES, RUN, Shape
from tiermesh.kernels.runtime import Device
from tiermesh.kernels.runtime.cuda import CudaDevice
from tiermesh.kernels.runtime.timer import Timer

# These mirror the kernels' own constants.
_THREADS, _BLOCKS = 128, 4
_POINT_BYTES, _SCRATCH_BYTES = 128, 2304
_BASE_POINT = bytes([0x58] + [0x66] * 31)
# A launch gives each of the device's threads so many signatures or runs.
_TURNS, _TURNS_BY_TABLE = 4, 16
_MESSAGE_BYTES_A_LAUNCH = 128 << 20
_NULL = np.uint64(0)


@dataclass(frozen=True)
class Tables:
    shape: Shape
    entries: Array
    valid_keys: Array


class Engine:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        multiprocessors = cupy.cuda.Device(device.info.index).attributes["MultiProcessorCount"]
        self._wave: int = multiprocessors * _BLOCKS * _THREADS
        self._base: Array = None

    @staticmethod
    @functools.cache
    def of(device: Device) -> "Engine":
        return Engine(cast(CudaDevice, device))

    def load(self, timer: Timer, *, by_table: bool) -> None:
        """Compile what a batch needs, and build the base point's table."""
        self._kernel("challenge", "find_challenges")
        name = "verify_by_table" if by_table else "verify"
        self._kernel(name, name)
        if self._base is None:
            self._base = self.build(timer, np.frombuffer(_BASE_POINT, np.uint8)[None], BASE_SHAPE).entries

    def build(self, timer: Timer, keys: Array, shape: Shape) -> Tables:
        """The tables are complete on return, and so safe to use from any stream."""
        find_rows, fill_rows = self._kernel("table", "find_rows"), self._kernel("table", "fill_rows")
        entries = cupy.empty((len(keys), shape.rows * shape.row_length * ENTRY_BYTES), np.uint8)
        valid_keys = cupy.empty(len(keys), np.bool_)
        (keys,) = _uploaded(timer, keys)
        runs = shape.rows * (shape.row_length // RUN)
        step = min(self._wave, max(1, self._wave * _TURNS_BY_TABLE // runs))
        points = cupy.empty(min(step, len(keys)) * shape.rows * _POINT_BYTES, np.uint8)
        form = np.int32(shape.window), np.int32(shape.passes)
        for start in range(0, len(keys), step):
            count = min(step, len(keys) - start)
            with timer.launch("ed25519_tables"):
                _run(find_rows, count, keys[start:], *form, np.uint32(count), points, valid_keys[start:])
                _run(fill_rows, count * runs, points, *form, np.uint32(count * runs), entries[start:])
        timer.wait()
        return Tables(shape, entries, valid_keys)

    def verify(self, timer: Timer, batch: Batch, keys: Array = None, tables: Tables | None = None) -> Array:
        """`keys` stands in for those of a batch with signers, if they are already on the device."""
        self.load(timer, by_table=tables is not None)
        if batch.signers is not None and keys is None:
            (keys,) = _uploaded(timer, batch.keys)

        def attempt(most: int) -> Array:
            verdicts, start = cupy.empty(len(batch), np.bool_), 0
            for part in batch.parts(most, _MESSAGE_BYTES_A_LAUNCH):
                self._verify_part(timer, part, keys, tables, verdicts[start:])
                start += len(part)
            return verdicts

        most = self._wave * (_TURNS_BY_TABLE if tables else _TURNS)
        verdicts = self._device.shrinking(most, attempt, least=_THREADS)
        if on_gpu(batch.signatures):
            return verdicts
        with timer.launch("download", "transfer"):
            return verdicts.get()

    def _verify_part(
        self, timer: Timer, batch: Batch, keys: Array, tables: Tables | None, verdicts: Array
    ) -> None:
        keys, signers, signatures, messages, offsets = _uploaded(
            timer,
            batch.keys if keys is None else keys,
            batch.signers,
            batch.signatures,
            batch.messages,
            batch.offsets,
        )
        count, base = np.uint32(len(batch)), (self._base, np.int32(BASE_SHAPE.window))
        challenges = cupy.empty((len(batch), 32), np.uint8)
        with timer.launch("ed25519_challenges"):
            inputs = keys, signers, signatures, messages, offsets, np.uint32(batch.width)
            _run(self._kernel("challenge", "find_challenges"), len(batch), *inputs, count, challenges)
        common = signers, signatures, challenges, *base
        if tables:
            form = np.int32(tables.shape.window), np.int32(tables.shape.passes)
            kernel = self._kernel("verify_by_table", "verify_by_table")
            with timer.launch("ed25519_verify_by_table"):
                _run(kernel, len(batch), tables.entries, tables.valid_keys, *form, *common, count, verdicts)
        else:
            threads = min(len(batch), self._wave)
            scratch = cupy.empty(threads * _SCRATCH_BYTES, np.uint8)
            with timer.launch("ed25519_verify"):
                _run(self._kernel("verify", "verify"), threads, keys, *common, scratch, count, verdicts)

    def _kernel(self, source: str, name: str) -> Any:
        return self._device.kernel(f"ed25519/{source}.cu", name)


def _run(kernel: Any, threads: int, *arguments: Any) -> None:
    kernel((-(-threads // _THREADS),), (_THREADS,), arguments)


def _uploaded(timer: Timer, *arrays: Array) -> list[Array]:
    """Each on the device, contiguous and aligned for the kernels' loads. None becomes a null pointer."""
    if any(isinstance(array, np.ndarray) for array in arrays):
        with timer.launch("upload", "transfer"):
            return [_aligned(array) for array in arrays]
    return [_aligned(array) for array in arrays]


def _aligned(array: Array) -> Array:
    if array is None:
        return _NULL
    array = cupy.asarray(array, order="C")
    # Only rows, which are keys and signatures, are loaded 16 bytes at a time.
    return array.copy() if array.ndim == 2 and array.data.ptr % 16 else array
