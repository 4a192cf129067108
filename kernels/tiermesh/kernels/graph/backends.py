"""The algorithms that run on CUDA and the CPU alone. Each has two modules, with the same names in them."""

import importlib
from typing import Any, Literal

from tiermesh.kernels.runtime import Device


def kernels_for(device: Device, topic: Literal["components", "paths", "polls", "ranks"]) -> Any:
    check_backend(device)
    return importlib.import_module(f"tiermesh.kernels.graph.{device.backend}_{topic}")


def arrays_for(device: Device) -> Any:
    """CuPy or NumPy."""
    check_backend(device)
    return device.array_module


def check_backend(device: Device) -> None:
    if device.backend == "vulkan":
        raise ValueError("Vulkan runs only searches and levels, without weights: use CUDA or the CPU")
