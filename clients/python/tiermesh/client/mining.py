"""Mining jobs."""

import contextlib
import secrets
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from tiermesh.client.arguments import whole, whole_or_none
from tiermesh.client.background import Blocking, blocking, iterating
from tiermesh.client.connection import Connection, Selection, streaming
from tiermesh.kernels import tip5
from tiermesh.kernels.tip5.digests import DIGEST_COUNT, checked_digest
from tiermesh.kernels.tip5.puzzles import check_puzzle
from tiermesh.mining.v1 import mining_pb2 as pb
from tiermesh.mining.v1 import mining_pb2_grpc, puzzle_pb2
from tiermesh.wire.errors import as_invalid_input
from tiermesh.wire.miners import Miner, miner_from
from tiermesh.wire.puzzles import number_message, puzzle_message
from tiermesh.wire.routing import Requirements, enum_word
from tiermesh.wire.tracing import trace_metadata

if TYPE_CHECKING:
    from tiermesh.mining.v1.mining_pb2_grpc import MiningServiceAsyncStub


@dataclass(frozen=True, kw_only=True)
class Winner:
    #: The nonce for Nockchain, and the root for Neptune.
    counter: tip5.Digest
    digest: tip5.Digest
    device: str
    #: It came after its job was cancelled or replaced.
    stale: bool


@dataclass(frozen=True, kw_only=True)
class MiningJob:
    """A job's progress. See `tiermesh.mining.v1.Job` for each field."""

    name: str
    #: "running", "exhausted", "filled", "cancelled", "replaced", "expired" or "starved".
    state: str
    searched: int
    resume: tip5.Digest | None
    winner_count: int
    stale_count: int
    invalid_count: int
    miners: tuple[Miner, ...]


@dataclass(frozen=True, kw_only=True)
class MiningUpdate:
    job: MiningJob
    #: Those found since the update before.
    winners: tuple[Winner, ...]
    resume_token: str


class MiningCalls(Connection):
    async def create_mining_job(
        self,
        puzzle: tip5.Puzzle,
        threshold: int,
        *,
        start: int | Sequence[int] = 0,
        count: int | None = None,
        replaces: str | None = None,
        max_winners: int | None = None,
        batch_size: int | None = None,
        lease_seconds: int | None = None,
        request_id: str | None = None,
        timeout_seconds: float | None = 30,
        **selection: Unpack[Selection],
    ) -> MiningJob:
        """Search `count` counters from `start`, a number or five elements, on every device that qualifies.

        A counter wins when its digest's value is at most `threshold`. With no count, the search goes on until
        it is stopped, fills, or goes unwatched for `lease_seconds`. The job that it `replaces` stops at once.
        """
        with as_invalid_input():
            check_puzzle(puzzle)
            first = (
                checked_digest("start", start)
                if isinstance(start, Sequence)
                else tip5.digest_from_value(start)
            )
            spec = pb.JobSpec(
                puzzle=puzzle_message(puzzle),
                # Every digest is below p⁵, so any higher threshold means the same.
                threshold=number_message(
                    whole("threshold", min(threshold, DIGEST_COUNT - 1), 0, DIGEST_COUNT)
                ),
                start=puzzle_pb2.Digest(elements=first),
                count=whole_or_none("count", count, 0, 2**63),
                max_winners=whole_or_none("max_winners", max_winners, 1, 100_000) or 0,
                batch_size=whole_or_none("batch_size", batch_size, 1, 2**63) or 0,
                lease_seconds=whole_or_none("lease_seconds", lease_seconds, 1, 86_400) or 0,
            )
        request = pb.CreateJobRequest(
            request_id=request_id or secrets.token_hex(16), spec=spec, replaces=replaces or ""
        )
        asked = Requirements.of(**selection).to_metadata()
        return _job(
            (
                await self._unary(
                    "create_mining_job", self._mining.CreateJob, request, timeout_seconds, asked
                )
            ).job
        )

    async def mining_job(self, name: str, *, timeout_seconds: float | None = 30) -> MiningJob:
        """The job's progress. Asking renews its lease."""
        request = pb.GetJobRequest(name=name)
        return _job((await self._unary("mining_job", self._mining.GetJob, request, timeout_seconds)).job)

    async def cancel_mining_job(self, name: str, *, timeout_seconds: float | None = 30) -> MiningJob:
        request = pb.CancelJobRequest(name=name)
        return _job(
            (await self._unary("cancel_mining_job", self._mining.CancelJob, request, timeout_seconds)).job
        )

    async def watch_mining_job(
        self, name: str, *, resume_token: str = "", patience_seconds: float = 30
    ) -> AsyncGenerator[MiningUpdate, None]:
        """Each winner once, and progress, until the job has ended.

        A lost gateway is no interruption, unless the mesh stays out of reach for `patience_seconds`.
        """
        request = pb.WatchJobRequest(name=name, resume_token=resume_token)

        async def watch() -> AsyncGenerator[pb.WatchJobResponse, None]:
            with streaming(self._mining.WatchJob(request, metadata=trace_metadata())) as call:
                async for response in call:
                    yield response

        async with contextlib.aclosing(self._patiently(watch, patience_seconds)) as responses:
            async for response in responses:
                request.resume_token, winners = response.resume_token, tuple(map(_winner, response.winners))
                yield MiningUpdate(
                    job=_job(response.job), winners=winners, resume_token=response.resume_token
                )

    @property
    def _mining(self) -> "MiningServiceAsyncStub":
        return mining_pb2_grpc.MiningServiceStub(self._channel)


class BlockingMiningCalls(Blocking):
    create_mining_job = blocking(MiningCalls.create_mining_job)
    mining_job = blocking(MiningCalls.mining_job)
    cancel_mining_job = blocking(MiningCalls.cancel_mining_job)
    watch_mining_job = iterating(MiningCalls.watch_mining_job)


def _job(message: pb.Job) -> MiningJob:
    return MiningJob(
        name=message.name,
        state=enum_word(pb.JobState, message.state),
        searched=message.searched,
        resume=checked_digest("resume", message.resume.elements) if message.HasField("resume") else None,
        winner_count=message.winner_count,
        stale_count=message.stale_count,
        invalid_count=message.invalid_count,
        miners=tuple(map(miner_from, message.miners)),
    )


def _winner(message: pb.Winner) -> Winner:
    counter, digest = (checked_digest("winner", each.elements) for each in (message.counter, message.digest))
    return Winner(counter=counter, digest=digest, device=message.device, stale=message.stale)
