"""How hopper.cu is built and launched. Nothing here needs a GPU."""

from tiermesh.kernels.proof.format import HASH_BYTES, TILE, Shape

THREADS = 352
SHARED_BYTES = 225 << 10
OPTIONS = ("-arch=sm_90a", f"-DSHARED_BYTES={SHARED_BYTES}")

# 20 ms at 1 GHz, well under the clock to which the power limit holds an H100.
_CYCLES_A_LAUNCH = 20_000_000
_CYCLES_TO_HASH_A_TILE = 65_536
# A narrow C would otherwise take many gigabytes of A at once, although it is narrow to save memory.
_MOST_SCRATCH_BYTES = 512 << 20


def rows_a_launch(shape: Shape, clusters: int, free_bytes: int) -> int:
    """The rows of A that leave the fewest clusters idle, in a short launch and little memory."""
    across = shape.n // TILE
    waves = _CYCLES_A_LAUNCH // max(8 * shape.k, _CYCLES_TO_HASH_A_TILE)
    fitting = min(free_bytes // 2, _MOST_SCRATCH_BYTES) // (TILE * (shape.k + across * HASH_BYTES))
    most = max(1, min(shape.m // TILE, waves * clusters // across, fitting))

    def tiles_a_wave(down: int) -> float:
        # Starting and draining a launch costs about half a wave.
        return down * across / (-(-down * across // clusters) + 0.5)

    return TILE * max(range(1, most + 1), key=tiles_a_wave)
