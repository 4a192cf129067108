"""Proofs of speed and memory: the prover's arithmetic. The format is in `format`."""

from tiermesh.kernels.proof.format import Keys, Opening, Sample, Shape
from tiermesh.kernels.proof.prover import Prover
from tiermesh.kernels.runtime import Checkpoint, Device

__all__ = ["Keys", "Opening", "Prover", "Sample", "Shape", "prepare"]


def prepare(device: Device, shape: Shape, checkpoint: Checkpoint | None = None) -> Prover:
    """Allocate and warm up for one proof. Raises MemoryError if it does not fit."""
    if device.backend == "cuda":
        from tiermesh.kernels.proof.hopper import HopperProver
        from tiermesh.kernels.proof.panels import PanelProver

        kind = HopperProver if HopperProver.suits(device, shape) else PanelProver
        return kind(device, shape, checkpoint)
    from tiermesh.kernels.proof.cpu import CpuProver

    return CpuProver(device, shape, checkpoint)
