"""One committee on one worker.

The life of a vote:

1. `screening` rejects it, or builds its sign bytes and has it verified.
2. `ballot_box` counts it, and finds any evidence or round's votes that it completes, or cuts a certificate.
3. `record` puts certificates and evidence on disk, and `board` holds what is only relayed.
4. Only then do watchers hear of them, and the voter gets its answer.
"""

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tiermesh.checks.ballots import SEAL, SUBJECT, VoteOutcome, packed_subject
from tiermesh.checks.certificates import Certificate, Evidence, require_quorum
from tiermesh.checks.committees import Committee
from tiermesh.checks.votes import BlockId
from tiermesh.consensus.v1 import consensus_pb2 as pb
from tiermesh.services.consensus.ballot_box import BallotBox, Finding
from tiermesh.services.consensus.board import Board, Notice
from tiermesh.services.consensus.cutting import Cut
from tiermesh.services.consensus.record import Cursor, Record
from tiermesh.services.consensus.screening import Verifier, screen, vote_rows
from tiermesh.wire.errors import InvalidInputError, NotFoundError
from tiermesh.wire.events import (
    Certified,
    Event,
    Proposal,
    RoundVotes,
    event_from,
    event_message,
    require_over_a_third,
)


class Chamber:
    def __init__(self, committee: Committee, record: Record) -> None:
        self.committee, self.record = committee, record
        self._powers = np.array(committee.powers, np.int64)
        self._box, self._board = BallotBox(committee), Board()
        self._lock = threading.Lock()
        # Found, and not yet on disk. A tally finds each only once, so a failed write must not lose it.
        self._unsaved: list[Cut | Certified | Evidence] = []
        self._closed = False
        for message in record.certificates(record.top_height()):
            if isinstance(event := event_from(message), Certified):
                self._board.follow(event.certificate)
        self._changed = threading.Condition()
        self._published: tuple[int, tuple[Notice, ...]] = (record.last_sequence, ())

    def count(self, votes: NDArray[np.uint8], outcomes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Fill in and return the outcomes of packed votes, as `screen` has left them."""
        good = outcomes == 0
        with self._lock:
            self._announce(())  # While the disk refuses what is unsaved, no more is found.
            outcomes[good], findings = self._box.add(votes if good.all() else votes[good])
            self._announce(findings)
        return outcomes

    def relay(self, event: Event, verify: Verifier) -> None:
        """Certificates and round votes are taken whole, so that a liar's other votes cannot block them."""
        if isinstance(event, Evidence):
            raise InvalidInputError("evidence is not relayed: submit both of its votes")
        if isinstance(event, Proposal):
            event.check(self.committee)
            with self._lock:
                self._board.post_proposal(event)
                self._announce(())
            return
        if isinstance(event, Certified):
            if not self.record.lacks(event):
                return
            votes = _votes_of(event.certificate)
            require_quorum(self.committee, self._signed_power(votes, verify))
        else:
            if not self._board.wants(event, quorum=True):
                return
            votes = vote_rows(event.packed)
            require_over_a_third(self.committee, self._signed_power(votes, verify))
        with self._lock:
            self._announce(())
            self._announce([event, *self._box.add(votes)[1]])

    def powers(self, height: int, round_number: int, vote_type: int) -> tuple[dict[BlockId | None, int], int]:
        with self._lock:
            return self._box.powers(height, round_number, vote_type)

    def watch(self, from_height: int, resume_token: str, relayed: bool) -> "Watch":
        return Watch(self, self.record.cursor(from_height, resume_token), relayed)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.wake()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _signed_power(self, votes: NDArray[np.uint8], verify: Verifier) -> int:
        outcomes, validators = screen(self.committee, votes, verify), _validators(votes)
        if outcomes.any():
            index = int(np.flatnonzero(outcomes)[0])
            why = VoteOutcome(outcomes[index]).rejection
            raise InvalidInputError(f"the vote of validator {validators[index]} is rejected: {why}")
        if len(np.unique(validators)) < len(validators):
            raise InvalidInputError("a validator is counted twice")
        return int(self._powers[validators].sum())

    def _announce(self, findings: Sequence[Finding | Certified]) -> None:
        self._require_open()
        for found in findings:
            if isinstance(found, RoundVotes):
                power = self._powers[_validators(vote_rows(found.packed))].sum()
                self._board.post_votes(found, power >= self.committee.quorum_power)
            elif isinstance(found, Evidence):
                self._unsaved.append(found)
            else:
                self._unsaved.append(self._with_value(found))
                self._board.follow(found if isinstance(found, Cut) else found.certificate)
        if self._unsaved:
            self.record.append(self._unsaved)
            self._unsaved = []
        if self._published != (published := (self.record.last_sequence, self._board.notices)):
            self._published = published
            self.wake()

    def _with_value(self, found: Cut | Certified) -> Cut | Certified:
        """If it lacks one that was proposed here."""
        if isinstance(found, Cut):
            value = self._board.value_of(found)
            return found if value is None else Certified(found.certificate(), value)
        value = self._board.value_of(found.certificate) if found.value is None else None
        return found if value is None else Certified(found.certificate, value)

    def _require_open(self) -> None:
        if self._closed:
            raise NotFoundError("the committee has been deleted")


class Watch:
    """One watcher's way through a chamber's events."""

    def __init__(self, chamber: Chamber, cursor: Cursor, relayed: bool) -> None:
        self._chamber, self._cursor, self._relayed = chamber, cursor, relayed
        self._serial = 0

    @property
    def token(self) -> str:
        """Covers the events that `news` has given so far."""
        return self._chamber.record.token(self._cursor)

    def news(self) -> Iterator[pb.Event]:
        self._chamber._require_open()
        sequence, notices = self._chamber._published
        yield from self._chamber.record.read(self._cursor, sequence)
        for notice in self._unseen(notices):
            self._serial = max(self._serial, notice.serial)
            yield event_message(notice.event)

    def wait(self, wanted: Callable[[], bool]) -> None:
        """Until there may be news, or the watch is no longer `wanted`. Wake the chamber when that changes."""
        chamber = self._chamber

        def ready() -> bool:
            sequence, notices = chamber._published
            return (
                chamber._closed
                or sequence > self._cursor.after
                or bool(self._unseen(notices))
                or not wanted()
            )

        with chamber._changed:
            chamber._changed.wait_for(ready)

    def _unseen(self, notices: Sequence[Notice]) -> list[Notice]:
        low = self._cursor.from_height
        return [
            each
            for each in notices
            if self._relayed and each.serial > self._serial and each.event.height >= low
        ]


def _votes_of(certificate: Certificate) -> NDArray[np.uint8]:
    subject = packed_subject(certificate.height, certificate.round, certificate.type, certificate.block_id)
    seals = np.frombuffer(certificate.signatures, np.uint8).reshape(-1, SEAL.size)
    return np.hstack([np.tile(np.frombuffer(subject, np.uint8), (len(seals), 1)), seals])


def _validators(votes: NDArray[np.uint8]) -> NDArray[np.uint32]:
    return votes.view(np.uint32)[:, SUBJECT.size // 4]
