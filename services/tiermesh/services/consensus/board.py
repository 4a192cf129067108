"""The proposals and round votes of the height being decided, which are relayed and never stored.

The board follows the furthest round that more than a third of the power has reached. An honest validator is
among those, so liars cannot move it, and it holds only a few rounds on either side.
"""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tiermesh.checks.certificates import Certificate
from tiermesh.wire.events import MAX_VALUE_BYTES, PROPOSALS_A_ROUND, ROUNDS_BEHIND, Proposal, RoundVotes

if TYPE_CHECKING:
    from tiermesh.services.consensus.cutting import Cut

MAX_PROPOSAL_BYTES = (ROUNDS_BEHIND + 2) * PROPOSALS_A_ROUND * MAX_VALUE_BYTES


@dataclass(frozen=True)
class Notice:
    #: Rises with each notice.
    serial: int
    event: Proposal | RoundVotes
    #: Of round votes: whether they hold a quorum's power.
    quorum: bool = False


class Board:
    def __init__(self) -> None:
        #: Round votes come first, since they bring a validator to the round that a proposal is for.
        self.notices: tuple[Notice, ...] = ()
        self._height, self._round = 1, 0
        self._serials = itertools.count(1)

    def follow(self, certificate: "Certificate | Cut") -> None:
        if certificate.decides:
            self._reach(certificate.height + 1, 0)
        else:
            self._reach(certificate.height, certificate.round)

    def post_proposal(self, proposal: Proposal) -> None:
        rivals = [each for each in self._proposals() if each.round == proposal.round]
        fresh = len(rivals) < PROPOSALS_A_ROUND and all(each.value != proposal.value for each in rivals)
        if fresh and self._current(proposal):
            self.notices += (Notice(next(self._serials), proposal),)

    def wants(self, votes: RoundVotes, quorum: bool) -> bool:
        behind = (votes.height, votes.round) < (self._height, self._round - ROUNDS_BEHIND)
        return not behind and not any(
            _same_ballot(each, votes) and each.quorum >= quorum for each in self.notices
        )

    def post_votes(self, votes: RoundVotes, quorum: bool) -> None:
        if self.wants(votes, quorum):
            self._reach(votes.height, votes.round)
            others = (each for each in self.notices if not _same_ballot(each, votes))
            self.notices = (Notice(next(self._serials), votes, quorum), *others)

    def value_of(self, certificate: "Certificate | Cut") -> bytes | None:
        """The value that it decides, if that was proposed here."""
        if not self.notices or not certificate.decides:
            return None
        return next((each.value for each in self._proposals() if each.block_id == certificate.block_id), None)

    def _proposals(self) -> list[Proposal]:
        return [notice.event for notice in self.notices if isinstance(notice.event, Proposal)]

    def _current(self, event: Proposal | RoundVotes) -> bool:
        return event.height == self._height and -ROUNDS_BEHIND <= event.round - self._round <= 1

    def _reach(self, height: int, round_number: int) -> None:
        if (height, round_number) > (self._height, self._round):
            self._height, self._round = height, round_number
            self.notices = tuple(notice for notice in self.notices if self._current(notice.event))


def _same_ballot(notice: Notice, votes: RoundVotes) -> bool:
    held = notice.event
    return isinstance(held, RoundVotes) and (held.height, held.round, held.type) == (
        votes.height,
        votes.round,
        votes.type,
    )
