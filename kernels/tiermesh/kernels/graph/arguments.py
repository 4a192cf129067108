"""Checks on the numbers that callers bring, other than vertices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.graph.vertices import checked_vertices
from tiermesh.kernels.ranges import real, whole
from tiermesh.kernels.runtime.dlpack import in_host_memory

#: No path's length can then overflow.
MAX_WEIGHT = 1e290
MAX_ITERATIONS = 100_000
MAX_RESOLUTION = 1e6
MAX_SEED = 2**64 - 1


class BadWeightError(ValueError):
    """It knows the place, so that a caller can name the edge in its own terms."""

    def __init__(self, name: str, place: int, weight: float) -> None:
        self.place = place
        self.problem = f"is {weight:g}, but must be a number from 0 to {MAX_WEIGHT:g}"
        super().__init__(f"{name}[{place}] {self.problem}")


def checked_weights(name: str, values: Any, count: int) -> NDArray[np.float64]:
    """`values`, which are on the host, as contiguous float64."""
    array = np.asarray(in_host_memory(values))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    if array.shape != (count,):
        raise ValueError(f"{name} must be a flat list of {count:,} numbers, but has the shape {array.shape}")
    weights = np.ascontiguousarray(array, np.float64)
    if count and not 0 <= weights.min() <= weights.max() <= MAX_WEIGHT:
        place = int(((weights >= 0) & (weights <= MAX_WEIGHT)).argmin())
        raise BadWeightError(name, place, weights[place])
    return weights


def checked_walk(damping: Any, iterations: Any, tolerance: Any) -> tuple[float, int | None, float]:
    """PageRank's options."""
    damping = real("damping", damping, 0, 1)
    if iterations is not None:
        iterations = whole("iterations", iterations, 0, MAX_ITERATIONS)
    elif damping == 1:
        raise ValueError("with a damping of 1 the ranks need not settle: give a number of iterations")
    return damping, iterations, real("tolerance", tolerance, 1e-300, 1)


def checked_order(order: Any, vertex_count: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """The vertices from the smallest up, and each one's place among them. None is numeric order."""
    ascending = np.arange(vertex_count, dtype=np.uint32)
    if order is None:
        return ascending, ascending
    order = checked_vertices("order", order, vertex_count)
    places = np.full(vertex_count, vertex_count, np.uint32)
    if len(order) == vertex_count:
        places[order] = ascending
    if (places == vertex_count).any():
        raise ValueError("order must have every vertex once")
    return order, places
