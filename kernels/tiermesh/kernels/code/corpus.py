"""Files' trees, end to end on a device, with an index of their nodes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.code.parsing import ParsedFiles, SourceFile
from tiermesh.kernels.code.trees import DTYPES, Tree, index_keys
from tiermesh.kernels.runtime import Checkpoint, Device

MAX_NODES = 2**31 - 1


@dataclass(frozen=True)
class Corpus:
    device: Device
    #: In the order of their paths.
    files: tuple[SourceFile, ...] = field(repr=False)
    #: Each file's first node, and then the count of all.
    _firsts: NDArray[np.int64] = field(repr=False)
    #: A tree's arrays, and "index": for each node its key and its number, sorted.
    _arrays: Mapping[str, Any] = field(repr=False)

    @property
    def node_count(self) -> int:
        return int(self._firsts[-1])

    @property
    def size_bytes(self) -> int:
        """On the device. The files' content stays on the host."""
        return sum(array.nbytes for array in self._arrays.values())


def build_corpus(device: Device, files: ParsedFiles, checkpoint: Checkpoint | None = None) -> Corpus:
    empty = {name: device.to_device(np.empty(0, dtype)) for name, dtype in DTYPES.items()}
    return update_corpus(Corpus(device, (), np.zeros(1, np.int64), empty), files, checkpoint=checkpoint)


def update_corpus(
    corpus: Corpus, files: ParsedFiles, removed: Iterable[str] = (), checkpoint: Checkpoint | None = None
) -> Corpus:
    """With `files` added or replaced, and without `removed` and those that were skipped.

    The other files' trees never leave the device. The corpus that was given stays as it was.
    """
    device, fresh = corpus.device, sorted(files._trees.items(), key=lambda pair: pair[0].path)
    gone = {*removed, *files.skipped, *(file.path for file, _ in fresh)}
    # Each file, with its range among the old nodes (0) or the new (1).
    old, new = corpus._firsts.tolist(), np.cumsum([0, *(len(tree["kind"]) for _, tree in fresh)]).tolist()
    placed = [(f, 0, old[n], old[n + 1]) for n, f in enumerate(corpus.files) if f.path not in gone]
    placed += [(f, 1, new[n], new[n + 1]) for n, (f, _) in enumerate(fresh)]
    placed.sort(key=lambda each: each[0].path)
    firsts = np.cumsum([0, *(stop - start for *_, start, stop in placed)], dtype=np.int64)
    if firsts[-1] > MAX_NODES:
        raise ValueError(f"the corpus would have {firsts[-1]:,} nodes, and the limit is {MAX_NODES:,}")
    runs = _joined(each[1:] for each in placed)
    xp, arrays = device.array_module, {}
    with device.timed(checkpoint) as timer:
        for name in DTYPES:
            with timer.launch("to_device", "transfer"):
                sides = corpus._arrays[name], device.to_device(_column(name, [tree for _, tree in fresh]))
            with timer.launch("code.splice"):
                arrays[name] = xp.concatenate([sides[side][start:stop] for side, start, stop in runs])
        with timer.launch("code.index"):
            index = index_keys(xp, arrays["kind"], arrays["shape"])
            index |= xp.arange(len(index), dtype=np.uint64)
            index.sort()
    return Corpus(device, tuple(each[0] for each in placed), firsts, arrays | {"index": index})


def _column(name: str, trees: list[Tree]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, DTYPES[name]), *(tree[name] for tree in trees)])


def _joined(ranges: Iterable[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Neighbours as one range, so that a few changes make a few copies. There is always at least one."""
    runs = [(0, 0, 0)]
    for side, start, stop in ranges:
        if (runs[-1][0], runs[-1][2]) == (side, start):
            start = runs.pop()[1]
        runs.append((side, start, stop))
    return runs
