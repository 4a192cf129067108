"""The device queue and the resident store."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.mesh import eventually
from tiermesh.client import CallCancelledError, DeviceMemoryError, NotFoundError
from tiermesh.services.host.queue import DeviceQueue
from tiermesh.services.host.resident import ResidentStore
from tiermesh.wire.identity import Identity, Role

CALL = SimpleNamespace(caller=Identity(Role.CLIENT, "a"), check=lambda: None, reservation=None)


def test_calls_take_turns_in_order_and_a_cancelled_one_leaves_the_line(cpu):
    queue, order = DeviceQueue(cpu), []

    def take(call, number):
        with queue.turn(call):
            order.append(number)

    def cancelled():
        raise CallCancelledError("gone")

    with ThreadPoolExecutor(5) as pool, queue.turn(CALL):
        with pytest.raises(CallCancelledError):
            pool.submit(take, SimpleNamespace(check=cancelled), -1).result()
        for number in range(4):
            pool.submit(take, CALL, number)
            eventually(lambda n=number: len(queue._line) == n + 2)
        assert order == []
    assert order == [0, 1, 2, 3]


def test_a_proof_interrupts_a_long_turn_at_a_checkpoint(cpu):
    queue, launches, stop = DeviceQueue(cpu), [], threading.Event()

    def work():
        with queue.turn(CALL) as checkpoint:
            while not stop.wait(0.001):
                checkpoint()
                launches.append(1)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work)
        eventually(lambda: launches)
        with queue.pause(CALL):
            before = len(launches)
            time.sleep(0.1)
            during = len(launches)
        eventually(lambda: len(launches) > during)
        stop.set()
    assert during == before


def test_the_cap_holds_and_what_is_gone_says_why(cpu):
    store = ResidentStore(cpu, "s", max_bytes=100, idle_seconds=0.01)
    deleted, idle = (store.put("things", {"x": np.zeros(50, np.uint8)}, CALL) for _ in range(2))
    with pytest.raises(DeviceMemoryError, match="the worker has 0 of 100 left"):
        store.put("things", {"x": np.zeros(1, np.uint8)}, CALL)
    store.delete(deleted, CALL)
    eventually(lambda: store.expire() or not store.size_bytes)
    for name, why in ((deleted, "deleted"), (idle, "not used for 0.01 s")):
        with pytest.raises(NotFoundError, match=why), store.use(name, CALL):
            pass


def test_spilled_data_comes_back_with_its_changes_and_data_in_use_stays(device):
    store = ResidentStore(device, "s", 1 << 30, 100)
    name = store.put("things", {"x": np.arange(1 << 24)}, CALL)
    with store.use(name, CALL) as arrays:
        x = arrays["x"]
        store.spill()
        x[0] = 7
    del x, arrays
    if device.backend == "cuda":
        # The device's free memory would also move with other processes.
        pool = sys.modules["cupy"].get_default_memory_pool()
        before = pool.used_bytes()
        store.spill()
        assert before - pool.used_bytes() >= 8 << 24
    store.spill()
    with store.use(name, CALL) as arrays:
        assert device.to_host(arrays["x"][:3]).tolist() == [7, 1, 2]


def test_out_of_memory_halves_the_batch_and_then_gives_up(cpu):
    tried = []

    def attempt(batch):
        tried.append(batch)
        if batch > 20:
            raise MemoryError
        return batch

    assert (cpu.shrinking(100, attempt), tried) == (12, [100, 50, 25, 12])
    with pytest.raises(MemoryError):
        cpu.shrinking(100, attempt, least=30)
