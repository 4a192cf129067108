"""Works on a file's pieces on every core. lxml and Arrow release the GIL while they work."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tiermesh.kernels.runtime.processor import usable_cores

Piece = TypeVar("Piece")
Parsed = TypeVar("Parsed")

# Past this, the one thread that reads and unpacks is the bound.
_MAX_THREADS = 8
_MAX_BYTES_AHEAD = 48 << 20


def in_order(
    parse: Callable[[Piece], Parsed], pieces: Iterable[Piece], size: Callable[[Piece], int]
) -> Generator[Parsed, None, None]:
    """`map`, with a bounded number of pieces, and of their bytes, in hand."""
    threads = min(usable_cores(), _MAX_THREADS)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="reader")
    waiting: deque[tuple[Future[Parsed], int]] = deque()
    try:
        for piece in pieces:
            while waiting and (
                len(waiting) >= 2 * threads or size(piece) + sum(n for _, n in waiting) > _MAX_BYTES_AHEAD
            ):
                yield waiting.popleft()[0].result()
            waiting.append((pool.submit(parse, piece), size(piece)))
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
