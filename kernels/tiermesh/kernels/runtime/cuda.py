"""A GPU through CuPy: compilation, memory pools, and launches timed by CUDA events."""

import functools
import hashlib
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cupy

from tiermesh.kernels.runtime.device import BackendUnavailableError, Device, DeviceFaultError
from tiermesh.kernels.runtime.dlpack import borrowed
from tiermesh.kernels.runtime.info import DeviceInfo
from tiermesh.kernels.runtime.timer import Checkpoint, Timer

#: A `cupy.ndarray`. CuPy ships no type information.
DeviceArray = Any

_SOURCES = Path(__file__).parent.parent
# Enough queued launches to keep the GPU fed, and few enough to stop within 100 ms.
_LAUNCHES_AHEAD = 3
_VECTOR_BYTES = 16
_OUT_OF_MEMORY = 2  # In both the driver's and the runtime's numbering.
_CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)


class CudaDevice(Device):
    """One GPU. Work runs on CuPy's current stream, so it orders with the caller's own."""

    def __init__(self, info: DeviceInfo) -> None:
        super().__init__(info)
        self._device = cupy.cuda.Device(info.index)
        self._modules: dict[tuple[str, tuple[str, ...]], Any] = {}
        self._spare_events: list[tuple[Any, Any]] = []
        try:
            self._self_test()
        except Exception as error:  # A broken toolkit fails in many ways, from ImportError to OSError.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise BackendUnavailableError(f"GPU {info.index} cannot run a kernel: {cause}") from error

    def kernel(self, source: str, name: str, *defines: str) -> Any:
        """The `cupy.RawKernel` called `name` in `source`, a path such as "proof/proof.cu"."""
        with self._device:
            if (source, defines) not in self._modules:
                self._modules[source, defines] = module_of(source, *(f"-D{each}" for each in defines))
            try:
                return self._modules[source, defines].get_function(name)
            except cupy.cuda.compiler.CompileException as error:
                raise BackendUnavailableError(f"{source} does not compile: {str(error).strip()}") from error

    @property
    def array_module(self) -> Any:
        return cupy

    @functools.cached_property
    def copy_streams(self) -> tuple[Any, Any]:
        """One for each direction, so that copies overlap each other and the kernels."""
        with self._device:
            return cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)

    def to_device(self, array: Any) -> DeviceArray:
        with self._device:
            return cupy.asarray(borrowed(array))

    def to_host(self, array: DeviceArray) -> Any:
        with self._device:
            return cupy.asnumpy(borrowed(array))

    def holds(self, array: Any) -> bool:
        return isinstance(array, cupy.ndarray) and array.data.device_id == self.info.index

    def upload(self, array: Any) -> DeviceArray:
        array = borrowed(array)
        if self.holds(array) and array.flags.c_contiguous and array.data.ptr % _VECTOR_BYTES == 0:
            return array
        with self._device:
            return cupy.array(array if isinstance(array, cupy.ndarray) else super().upload(array), order="C")

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> DeviceArray:
        return cupy.empty(shape, dtype)

    def copy(self, target: Any, source: Any) -> None:
        source = self.to_device(source) if self.holds(target) else self.to_host(source)
        if not self.holds(target) or not (target.flags.c_contiguous and source.flags.c_contiguous):
            target[...] = source
        elif target.nbytes:
            target.data.copy_from_device_async(source.data, target.nbytes)

    def free_memory_bytes(self) -> int:
        with self._device:
            return int(self._device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def release_memory(self) -> None:
        with self._device:
            cupy.get_default_memory_pool().free_all_blocks()
            cupy.get_default_pinned_memory_pool().free_all_blocks()

    @contextmanager
    def limited(self, room_bytes: int) -> Iterator[None]:
        pool = cupy.get_default_memory_pool()
        with self._device:
            most = pool.used_bytes() + room_bytes

        def allocate(size_bytes: int) -> Any:
            if (left := most - pool.used_bytes()) < size_bytes:
                raise MemoryError(f"{size_bytes:,} bytes are needed, and the limit leaves {max(0, left):,}")
            return pool.malloc(size_bytes)

        with cupy.cuda.using_allocator(allocate):
            yield

    @contextmanager
    def _timer(self, checkpoint: Checkpoint | None) -> Iterator[Timer]:
        try:
            with self._device:
                yield _EventTimer(self, checkpoint, self._spare_events)
        except (RuntimeError, *_CUDA_ERRORS) as error:
            if isinstance(error, _CUDA_ERRORS) and error.status == _OUT_OF_MEMORY:
                raise MemoryError(str(error)) from error
            self._raise_if_lost()
            raise
        finally:
            self.launched_at = None

    def _raise_if_lost(self) -> None:
        """A sticky error is one that every later call repeats."""
        try:
            self._device.synchronize()
        except _CUDA_ERRORS as error:
            raise DeviceFaultError(f"GPU {self.info.index} is lost: {error}") from error

    def _self_test(self) -> None:
        with self.timed() as timer, timer.launch("self_test"):
            values = cupy.asarray([20], dtype=cupy.uint32)
            self.kernel("runtime/self_test.cu", "self_test")((1,), (1,), (values,))
            if values.get()[0] != 41:
                raise RuntimeError("the self-test kernel gave a wrong answer")


class _EventTimer(Timer):
    """A pair of events that has been read goes to `spares`, which all of a device's timers draw on."""

    def __init__(self, device: Device, checkpoint: Checkpoint | None, spares: list[tuple[Any, Any]]) -> None:
        super().__init__(checkpoint)
        self._device, self._spares = device, spares
        self._pending: deque[tuple[str, Any, Any]] = deque()

    def wait(self) -> None:
        self._settle(0)

    @contextmanager
    def _measure(self, name: str) -> Iterator[None]:
        try:
            start, end = self._spares.pop()
        except IndexError:
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
        self._device.launched_at = time.monotonic()
        start.record()
        yield
        end.record()
        self._pending.append((name, start, end))
        self._settle(_LAUNCHES_AHEAD)

    def _settle(self, keep: int) -> None:
        while len(self._pending) > keep:
            name, start, end = self._pending.popleft()
            end.synchronize()
            self._add(name, cupy.cuda.get_elapsed_time(start, end) / 1e3)
            self._spares.append((start, end))


def module_of(source: str, *options: str) -> Any:
    """A `cupy.RawModule`, which compiles on first use."""
    # CuPy's disk cache is keyed by source and options, not by included files.
    headers = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_SOURCES.rglob("*.cuh"))))
    common = ("--std=c++17", f"-I{_SOURCES}", f"-DHEADERS_{headers.hexdigest()[:16]}")
    return cupy.RawModule(code=(_SOURCES / source).read_text("utf-8"), options=common + options)
