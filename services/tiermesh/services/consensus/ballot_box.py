"""One committee's verified votes, in memory, and what they add up to."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tiermesh.checks.ballots import Vote, VoteOutcome, packed_subject, unpacked_subject
from tiermesh.checks.certificates import Evidence
from tiermesh.checks.committees import Committee
from tiermesh.checks.votes import BlockId
from tiermesh.services.consensus import places, vote_loops
from tiermesh.services.consensus.cutting import Cut, cut
from tiermesh.services.consensus.rows import Rows
from tiermesh.wire.events import RoundVotes, over_a_third

Finding = Cut | Evidence | RoundVotes


class BallotBox:
    def __init__(self, committee: Committee) -> None:
        self._quorum, self._over_a_third = committee.quorum_power, over_a_third(committee)
        self._powers = np.array(committee.powers, np.int64)
        self._rows = Rows(places.heights_held(len(committee)))
        shape = (2, places.places_held(len(committee)), len(committee))
        self._cells = np.zeros(shape, np.int32)
        self._seals = np.zeros(shape, vote_loops.SEAL)
        self._passes = 0

    def add(self, votes: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], list[Finding]]:
        """Count verified packed votes, `[n, 160]`. Returns their outcomes, and what they complete."""
        self._rows.sweep()
        subjects = self.subjects_of(votes)
        halves = votes.view(vote_loops.HALVES)[:, 0]
        validators = np.ascontiguousarray(halves["seal"]["validator"])
        outcomes, findings, start = np.empty(len(votes), np.uint8), list[Finding](), 0
        while start < len(votes):
            part = slice(start, start + self.tally(validators[start:], subjects[start:], outcomes[start:]))
            table = self._rows.table
            if vote_loops.keep_seals(halves[part], subjects[part], table, outcomes[part], self._seals):
                for index in (start + np.flatnonzero(outcomes[part] == vote_loops.SECOND)).tolist():
                    outcomes[index] = VoteOutcome.DOUBLE
                    findings.append(self._evidence(subjects[index], validators[index]))
            findings += self._quorums(subjects[part])
            start = part.stop
        return outcomes, findings

    def subjects_of(self, votes: NDArray[np.uint8]) -> NDArray[np.int32]:
        """The row of each vote's subject."""
        return self._rows.subjects_of(votes)

    def tally(
        self, validators: NDArray[np.uint32], subjects: NDArray[np.int32], outcomes: NDArray[np.uint8]
    ) -> int:
        """One pass. Returns how many votes it dealt with."""
        self._passes += 1
        table = self._rows.table
        return vote_loops.tally(
            validators, subjects, self._powers, self._cells, table, self._passes, outcomes
        )

    def powers(self, height: int, round_number: int, vote_type: int) -> tuple[dict[BlockId | None, int], int]:
        """The power behind each block, strongest first, and the power that voted at all."""
        ballot = self._rows.ballot_of(packed_subject(height, round_number, vote_type, None))
        if not ballot:
            return {}, 0
        table = self._rows.table
        found = np.flatnonzero((table["ballot"] == ballot) & (table["power"] > 0))
        found = found[np.argsort(-table["power"][found], kind="stable")]
        blocks = {unpacked_subject(self._name(row))[3]: int(table["power"][row]) for row in found}
        return blocks, int(table["power"][ballot])

    def _quorums(self, subjects: NDArray[np.int32]) -> Iterator[Finding]:
        complete, risen = vote_loops.news(subjects, self._rows.table, self._quorum, self._over_a_third)
        if len(complete):
            yield from cut(self._in_order(complete), self._rows, self._cells, self._seals)
        if len(risen):
            yield from map(self._round_votes, self._in_order(risen).tolist())

    def _in_order(self, numbers: NDArray[np.int32]) -> NDArray[np.int32]:
        """By height, round and type."""
        rows = self._rows.table[numbers]
        return numbers.take(np.lexsort([rows[name] for name in ("place", "round", "height")]))

    def _round_votes(self, ballot: int) -> RoundVotes:
        place = self._rows.table["place"][ballot]
        voters = np.flatnonzero(self._rows.table["ballot"][self._cells[0, place]] == ballot)
        return RoundVotes(b"".join(self._packed(0, place, voter) for voter in voters.tolist()))

    def _evidence(self, subject: int, validator: int) -> Evidence:
        place = self._rows.table["place"][subject]
        return Evidence(*(Vote.from_packed(self._packed(layer, place, validator)) for layer in (0, 1)))

    def _packed(self, layer: int, place: int, validator: int) -> bytes:
        seal: bytes = self._seals[layer, place, validator].tobytes()
        return self._name(self._cells[layer, place, validator]) + seal

    def _name(self, subject: int | np.integer) -> bytes:
        name: bytes = self._rows.names[subject].tobytes()
        return name
