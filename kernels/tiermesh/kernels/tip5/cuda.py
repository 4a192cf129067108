"""Tip5 on a GPU: launches hash.cu and search.cu."""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any, cast

import cupy
import cupyx
import numpy as np

from tiermesh.kernels.runtime import Device
from tiermesh.kernels.runtime.cuda import CudaDevice
from tiermesh.kernels.runtime.timer import Timer
from tiermesh.kernels.tip5.cuda_layout import (
    Form,
    SearchShape,
    earliest_winners,
    packed_parameters,
    packed_range,
    result_words,
    search_shape,
    usable_forms,
    winners_found,
)
from tiermesh.kernels.tip5.digests import Digest
from tiermesh.kernels.tip5.engine import Array, Find, Scanner
from tiermesh.kernels.tip5.parameters import Variant
from tiermesh.kernels.tip5.plans import Plan

# These mirror the kernels' own constants. A search's threads come from its shape instead.
_THREADS = 128
_THREADS_A_STATE = 4
_COUNTERS_A_QUAD = 2
# So many winners come back in the same copy as their tally.
_EARLY_WINNERS = 16
# Blocks loop over rows, so that they fill their tables only once. This many on a multiprocessor keep it busy.
_HASH_BLOCKS = 32


class CudaEngine:
    """Hashes with the first of `forms`, and offers each of them for searching."""

    arrays: ModuleType = cupy
    batch_permutations = 2**21
    chain_permutations = 2**11

    def __init__(self, device: CudaDevice, forms: Sequence[Form]) -> None:
        self.device = device
        self._forms = forms
        self._parameters: dict[Variant, Array] = {}
        attributes = cupy.cuda.Device(device.info.index).attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self._shared_bytes: int = attributes["MaxSharedMemoryPerBlockOptin"]

    @staticmethod
    @functools.cache
    def of(device: Device) -> "CudaEngine":
        card = cupy.cuda.Device(device.info.index)
        forms = usable_forms(divmod(int(card.compute_capability), 10))
        if forms[0] == "MDS_FP64":
            # From Ampere on, every card has integer tensor cores, but few have fast FP64.
            fast_fp64 = card.attributes["SingleToDoublePrecisionPerfRatio"] <= 2
            forms = ["MDS_FP64", "MDS_INT8"] if fast_fp64 else ["MDS_INT8", "MDS_FP64"]
        return CudaEngine(cast(CudaDevice, device), forms)

    def upload(self, timer: Timer, array: Array) -> Array:
        if isinstance(array, cupy.ndarray):
            return cupy.ascontiguousarray(array)
        with timer.launch("upload", "transfer"):
            return cupy.asarray(array, order="C")

    def download(self, timer: Timer, array: Array, out: Array) -> None:
        if isinstance(out, cupy.ndarray):
            out[...] = array
            return
        with timer.launch("download", "transfer"):
            cupy.ascontiguousarray(array).get(out=out)

    def permute(self, timer: Timer, variant: Variant, rows: Array, width: int) -> Array:
        out = cupy.empty((len(rows), width), np.uint64)
        self._launch(
            timer, "permute", variant, len(rows), rows, np.uint32(rows.shape[1]), out, np.uint32(width)
        )
        return out

    def absorb(
        self,
        timer: Timer,
        variant: Variant,
        states: Array,
        elements: Array,
        starts: Array,
        lengths: Array,
        most_blocks: int,
    ) -> None:
        self._launch(
            timer, "absorb", variant, len(states), states, elements, starts, lengths, np.uint32(most_blocks)
        )

    def scanners(self) -> list[Scanner]:
        return [_CudaScanner(self, form, search_shape(self._shared_bytes)) for form in self._forms]

    def parameters(self, variant: Variant) -> Array:
        if variant not in self._parameters:
            self._parameters[variant] = _resident(packed_parameters(variant))
        return self._parameters[variant]

    def _launch(self, timer: Timer, name: str, variant: Variant, rows: int, *arguments: Any) -> None:
        kernel = self.device.kernel("tip5/hash.cu", name, self._forms[0])
        blocks = min(-(-rows * _THREADS_A_STATE // _THREADS), self.multiprocessors * _HASH_BLOCKS)
        parameters = self.parameters(variant)
        with timer.launch(f"tip5_{name}"):
            kernel((blocks,), (_THREADS,), (parameters, *arguments, np.uint64(rows)))


class _CudaScanner:
    """Keeps its buffers from scan to scan, so that one costs a launch and a small copy."""

    def __init__(self, engine: CudaEngine, form: Form, shape: SearchShape) -> None:
        self._engine = engine
        self._shape = shape
        self._kernel = engine.device.kernel("tip5/search.cu", "search", form, *shape.defines)
        with cupy.cuda.Device(engine.device.info.index):
            self._kernel.max_dynamic_shared_size_bytes = shape.shared_bytes
            resident = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
                self._kernel.kernel.ptr, shape.threads, shape.shared_bytes
            )
            self._early_results = cupyx.empty_pinned(result_words(_EARLY_WINNERS), np.uint64)
        self._blocks = resident * engine.multiprocessors
        self.wave = self._blocks * shape.threads // _THREADS_A_STATE * _COUNTERS_A_QUAD
        self._plan: Plan | None = None
        self._steps: Array = None
        self._tapes: Array = ()
        self._results: Array = ()

    def scan(
        self, timer: Timer, plan: Plan, first: Digest, count: int, threshold: Digest, most_winners: int
    ) -> list[Find]:
        self._prepare(plan, most_winners)
        counters = packed_range(plan, first, count, threshold, most_winners)
        arguments = (self._engine.parameters(plan.variant), self._steps, counters, self._tapes, self._results)
        words = self._early_results
        with timer.launch("tip5_search"):
            self._results.data.memset_async(0, words.itemsize)
            self._kernel(
                (self._blocks,), (self._shape.threads,), arguments, shared_mem=self._shape.shared_bytes
            )
            self._results.data.copy_to_host_async(words.ctypes.data, words.nbytes)
        timer.wait()
        if winners_found(words) > _EARLY_WINNERS:
            words = self._results[: result_words(winners_found(words))].get()
        return earliest_winners(words, most_winners + 1)

    def _prepare(self, plan: Plan, most_winners: int) -> None:
        if plan is not self._plan:
            self._steps, self._plan = _resident(plan.steps), plan
        if len(self._tapes) < plan.cells * self.wave:
            self._tapes = cupy.empty(plan.cells * self.wave, np.uint64)
        # Every counter under way may still win after the last winner that is wanted.
        words = result_words(most_winners + self.wave)
        if len(self._results) < words:
            self._results = cupy.empty(words, np.uint64)


def _resident(records: Array) -> Array:
    """A copy on the device that is complete, and so safe to use later from any stream."""
    return cupy.asarray(records.view(np.uint8), blocking=True)
