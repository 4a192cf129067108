"""A device to run kernels on, and the choice of its back end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tiermesh.kernels.runtime import inventory
from tiermesh.kernels.runtime.dlpack import borrowed
from tiermesh.kernels.runtime.info import Backend, DeviceInfo
from tiermesh.kernels.runtime.timer import Checkpoint, Timer, Timing

_log = logging.getLogger(__name__)
T = TypeVar("T")


class BackendUnavailableError(RuntimeError):
    """The back end that was asked for cannot run on this machine."""


class DeviceFaultError(RuntimeError):
    """The device's context is lost. Only a new process can use it again."""


class Device:
    """The CPU. `CudaDevice` and `VulkanDevice` override what differs on a GPU."""

    #: True for a GPU that is really a program on the CPU.
    is_software = False

    def __init__(self, info: DeviceInfo, fallback_reason: str | None = None) -> None:
        self.info = info
        #: Why this is the CPU although a GPU was preferred.
        self.fallback_reason = fallback_reason
        #: Told of each kernel's total time when a piece of work ends.
        self.observer: Callable[[Timing], None] | None = None
        #: The `time.monotonic()` at which the launch now awaited began, for a watchdog.
        self.launched_at: float | None = None

    @property
    def backend(self) -> Backend:
        return self.info.backend

    @property
    def array_backend(self) -> Backend:
        """Whose arrays `to_device` gives, and so where a family with no Vulkan kernels runs."""
        return "cuda" if self.backend == "cuda" else "cpu"

    @property
    def array_module(self) -> Any:
        """NumPy or CuPy, as `array_backend` says."""
        return np

    @property
    def capacity_bytes(self) -> int | None:
        """All the memory that `upload` and `empty` draw on."""
        return self.info.memory_bytes

    def answer_to(self, other: "Device") -> None:
        """Report timings to the observer of `other`, whoever that is at the time."""
        self.observer = lambda timing: other.observer(timing) if other.observer else None

    @contextmanager
    def timed(self, checkpoint: Checkpoint | None = None) -> Iterator[Timer]:
        """Make this the current device, and time the launches made within. Leaving waits for them."""
        with self._timer(checkpoint) as timer:
            yield timer
            timings = timer.finish()
        if self.observer:
            for timing in timings:
                self.observer(timing)

    def to_device(self, array: Any) -> Any:
        """An array as this back end's kind. One that is in its memory, PyTorch's too, is not copied."""
        return borrowed(array)

    def to_host(self, array: Any) -> Any:
        """The reverse of `to_device`."""
        return borrowed(array)

    def holds(self, array: Any) -> bool:
        """Whether the array is in this device's own memory."""
        return isinstance(array, np.ndarray)

    def upload(self, array: Any) -> Any:
        """The array in this device's own memory, contiguous and aligned. It is copied only if need be."""
        array = borrowed(array)
        if not isinstance(array, np.ndarray):
            raise ValueError(f"a {type(array).__name__} is not an array of the host or of this device")
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Any:
        """An array in this device's own memory, from its pool. Call it within `timed`."""
        return np.empty(shape, dtype)

    def copy(self, target: Any, source: Any) -> None:
        """Fill `target` from an array of its shape and type. Either may be the host's."""
        target[...] = source

    def free_memory_bytes(self) -> int | None:
        """Memory that a new allocation could take."""
        return inventory.cpu_info().free_memory_bytes

    def release_memory(self) -> None:
        """Hand pooled memory that nothing uses back to the driver."""

    @contextmanager
    def limited(self, room_bytes: int) -> Iterator[None]:
        """On CUDA, this thread gets MemoryError rather than add more than that to the memory in use."""
        yield

    def shrinking(self, batch: int, attempt: Callable[[int], T], *, least: int = 1) -> T:
        """Return `attempt(batch)`. Out of memory, empty the pools and halve the batch, down to `least`."""
        while True:
            try:
                return attempt(batch)
            except MemoryError:
                if batch <= least:
                    raise
            # Outside the handler, whose traceback would keep the failed attempt's arrays alive.
            self.release_memory()
            batch = max(least, batch // 2)

    @contextmanager
    def _timer(self, checkpoint: Checkpoint | None) -> Iterator[Timer]:
        yield Timer(checkpoint)


def open_device(backend: str = "auto", index: int = 0) -> Device:
    """Open GPU number `index` or the CPU. "auto" means CUDA, else the CPU, and records why it fell back."""
    if backend == "cpu":
        return Device(inventory.cpu_info())
    if backend == "vulkan":
        from tiermesh.kernels.runtime.vulkan import VulkanDevice

        return VulkanDevice(index)
    if backend not in ("auto", "cuda"):
        raise BackendUnavailableError(f"there is no back end {backend!r}: use auto, cuda, vulkan or cpu")
    try:
        return _open_cuda(index)
    except BackendUnavailableError as error:
        if backend == "cuda":
            raise
        _log.info("using the CPU: %s", error)
        return Device(inventory.cpu_info(), fallback_reason=str(error))


def _open_cuda(index: int) -> Device:
    found = inventory.cuda_inventory()
    if not found.devices:
        raise BackendUnavailableError(found.problem)
    if not 0 <= index < len(found.devices):
        raise BackendUnavailableError(f"there is no GPU {index}: CUDA shows {len(found.devices)}")
    from tiermesh.kernels.runtime.cuda import CudaDevice

    return CudaDevice(found.devices[index])
