"""Keeps libraries from costly work, as they load, that no command needs."""

import os
import sys
from collections.abc import Sequence

# These use Arrow, and run none of the user's own Python.
_WITHOUT_PANDAS = ("conform", "graph")


def prepare(first_word: Sequence[str]) -> None:
    """Call it before gRPC, NumPy and Arrow load."""
    # gRPC's own log lines repeat what our errors say, and we never fork.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # OpenBLAS's idle threads would spin for 2^28 cycles, one on every core. They rest after 2^22.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    if any(word in _WITHOUT_PANDAS for word in first_word):
        sys.meta_path.insert(0, _NoPandas())


class _NoPandas:
    """Arrow imports pandas if it can, which takes as long as reading a million events.

    None in `sys.modules` would not do, as Cython takes that for the module.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this command does without pandas", name=name)
