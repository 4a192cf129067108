"""A pytest plugin that gives each CuPy array its own allocation. memcheck sees no overrun within a pool."""

import cupy

cupy.cuda.set_allocator(None)
