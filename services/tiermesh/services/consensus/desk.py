"""Where a committee's votes arrive. Batches that wait together share a launch and a write to disk."""

import contextlib
import functools
import itertools
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.checks.ballots import VOTE_BYTES
from tiermesh.kernels import ed25519
from tiermesh.services.consensus.chamber import Chamber
from tiermesh.services.consensus.screening import screen, vote_rows
from tiermesh.services.host.call import Call
from tiermesh.services.host.queue import DeviceQueue
from tiermesh.wire.events import Event

_MOST_VOTES = 1 << 16
# So few are checked on the spot, so that validators' own votes never queue behind mining or a proof.
_FEW = 64


@dataclass(eq=False)
class _Batch:
    votes: bytes
    #: Its outcomes, or None if it has come to the front unserved.
    answer: Future[bytes | None] = field(default_factory=Future)


class Desk:
    """There is no thread of its own: the caller at the front of the line serves those behind it too.

    They leave the line once they are verified and it is their turn to be counted. So one group is verified
    while the one before is counted and written, and groups are counted in the order of their arrival.
    """

    def __init__(self, chamber: Chamber, queue: DeviceQueue, tables: ed25519.KeyTables) -> None:
        self.chamber = chamber
        self._queue, self._tables = queue, tables
        self._keys = ed25519.KeySet(chamber.committee.public_keys)
        self._lock, self._counting = threading.Lock(), threading.Lock()
        self._line: deque[_Batch] = deque()

    def prepare(self, call: Call) -> None:
        """Compile and build the key tables now, so that no round waits for that."""
        with self._queue.turn(call) as checkpoint, contextlib.suppress(MemoryError):
            self._tables.prepare(self._keys, checkpoint=checkpoint)

    def submit(self, votes: bytes, call: Call) -> bytes:
        """The outcome of each packed vote."""
        own = _Batch(votes)
        with self._lock:
            self._line.append(own)
            first = len(self._line) == 1
        outcomes = None if first else own.answer.result()
        return self._serve(call) if outcomes is None else outcomes

    def relay(self, event: Event, call: Call) -> None:
        self.chamber.relay(event, functools.partial(self._verify, call))

    def close(self) -> None:
        self.chamber.close()
        self._tables.forget(self._keys)

    def _serve(self, call: Call) -> bytes:
        """Returns the outcomes of the batch at the front, which is this call's."""
        try:
            batches = self._front()
            votes = vote_rows(*(batch.votes for batch in batches))
            screened = screen(self.chamber.committee, votes, functools.partial(self._verify, call))
        except BaseException:
            # The turn ran on this call's deadline and reservation. The next caller takes the rest over.
            self._leave(1)
            raise
        with self._counting:
            self._leave(len(batches))
            try:
                counted = self.chamber.count(votes, screened)
                ends = list(itertools.accumulate(len(batch.votes) // VOTE_BYTES for batch in batches))
                own, *others = (counted[start:end].tobytes() for start, end in itertools.pairwise([0, *ends]))
            except BaseException as error:
                for batch in batches[1:]:
                    batch.answer.set_exception(error)
                raise
        for batch, outcomes in zip(batches[1:], others, strict=True):
            batch.answer.set_result(outcomes)
        return own

    def _front(self) -> list[_Batch]:
        batches, size = list[_Batch](), 0
        with self._lock:
            for batch in self._line:
                batches.append(batch)
                if (size := size + len(batch.votes)) >= _MOST_VOTES * VOTE_BYTES:
                    break
        return batches

    def _leave(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                self._line.popleft()
            if self._line:
                self._line[0].answer.set_result(None)

    def _verify(
        self, call: Call, signers: Any, signatures: Any, messages: Any, lengths: Any
    ) -> NDArray[np.bool_]:
        if len(signers) <= _FEW:
            keys, bounds = (
                self.chamber.committee.public_keys,
                itertools.pairwise([0, *np.cumsum(lengths).tolist()]),
            )
            each = zip(signers.tolist(), signatures, bounds, strict=True)
            return np.array([ed25519.verify_one(keys[i], seal, messages[a:b]) for i, seal, (a, b) in each])
        with self._queue.turn(call) as checkpoint:
            verdicts: NDArray[np.bool_] = self._tables.verify(
                self._keys, signers, signatures, messages, lengths, checkpoint=checkpoint
            )
        return verdicts
