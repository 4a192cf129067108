"""Checks on the vertices that callers bring. No kernel sees one that has not passed here."""

from typing import Any

import numpy as np

from tiermesh.kernels.graph.engine import Array
from tiermesh.kernels.runtime import Device
from tiermesh.kernels.runtime.dlpack import borrowed, in_host_memory


def checked_vertices(name: str, values: Any, vertex_count: int, device: Device | None = None) -> Array:
    """`values` as contiguous uint32. They stay where they are, or with no `device` go to the host."""
    values = borrowed(values) if device else in_host_memory(values)
    if not hasattr(values, "__cuda_array_interface__"):
        array = _on_host(name, values)
    elif device and device.backend == "cuda":
        array = device.to_device(values)
    else:
        raise ValueError(f"{name} is on a GPU, but the device is not CUDA")
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not {array.ndim}")
    if array.size and array.dtype.kind not in "iuO":
        raise ValueError(f"{name} must hold integers, not {array.dtype}")
    if array.size and not _all_below(array, vertex_count):
        place = int(array.argmin() if array.min() < 0 else array.argmax())
        known = (
            f"vertices are numbered from 0 to {vertex_count - 1:,}" if vertex_count else "there is no vertex"
        )
        raise ValueError(f"{name}[{place}] is {int(array[place])}, but {known}")
    return array.astype(np.uint32, order="C", copy=False)


def _all_below(array: Array, count: int) -> bool:
    if array.size == 1:  # As most searches' starts are. A reduction takes microseconds to set up.
        return bool(0 <= array.item() < count)
    return bool(array.dtype.kind == "u" or array.min() >= 0) and int(array.max()) < count


def _on_host(name: str, values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must be a flat list of vertices") from None
    if array.dtype.kind == "O" and not all(isinstance(value, int | np.integer) for value in array.flat):
        raise ValueError(f"{name} must hold integers only")
    return array
