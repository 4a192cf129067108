"""Timed launches: each kernel's device time, and a place to stop between launches."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Literal

#: Called between launches. It raises to abandon the work.
Checkpoint = Callable[[], None]
Activity = Literal["kernel", "transfer"]


@dataclass(frozen=True)
class Timing:
    """All launches of one kernel, or all copies in one direction, within one piece of work."""

    name: str
    activity: Activity
    launches: int
    device_seconds: float
    started_unix_ns: int
    ended_unix_ns: int


@dataclass(slots=True)
class _Total:
    activity: Activity
    started_unix_ns: int
    launches: int = 0
    seconds: float = 0.0
    ended_unix_ns: int = 0


class Timer:
    """Adds up launches by name. This form reads the host's clock, which is the CPU's device time."""

    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self._checkpoint = checkpoint
        self._totals: dict[str, _Total] = {}

    def launch(self, name: str, activity: Activity = "kernel") -> AbstractContextManager[None]:
        """Time the enclosed launches. Keep them under about 25 ms, so that cancelling is quick."""
        if self._checkpoint:
            self._checkpoint()
        if name not in self._totals:
            self._totals[name] = _Total(activity, time.time_ns())
        return self._measure(name)

    def wait(self) -> None:
        """Return once every launch has ended."""

    def finish(self) -> list[Timing]:
        """Wait for every launch, and return the totals."""
        self.wait()
        return [
            Timing(name, each.activity, each.launches, each.seconds, each.started_unix_ns, each.ended_unix_ns)
            for name, each in self._totals.items()
            if each.launches
        ]

    @contextmanager
    def _measure(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._add(name, time.perf_counter() - started)

    def _add(self, name: str, seconds: float) -> None:
        total = self._totals[name]
        total.launches += 1
        total.seconds += seconds
        total.ended_unix_ns = time.time_ns()
