"""A pytest plugin that gives each CuPy array its own allocation. memcheck sees no overrun within a pool."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _no_memory_pool(gpu):
    import cupy

    cupy.cuda.set_allocator(None)
