"""The order of ids: whole numbers by value, and then the rest by their bytes."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WHOLE_NUMBER = re.compile("-?[0-9]{1,38}")
_INT64_DIGITS = 18
_KEY = np.dtype(">u8")


def order_key(text: str) -> tuple[int, int, bytes]:
    return (0, int(text), text.encode()) if _WHOLE_NUMBER.fullmatch(text) else (1, 0, text.encode())


def ascending(texts: Any) -> NDArray[np.uint32]:
    """The places in an Arrow array of large strings, as `order_key` would sort them."""
    import pyarrow.compute as pc

    whole = pc.ascii_is_decimal(texts)
    if not whole.false_count and (pc.max(pc.binary_length(texts)).as_py() or 0) <= _INT64_DIGITS:
        values = texts.cast("int64").to_numpy()
        order = values.argsort()
        if np.diff(values[order]).all():  # Otherwise 007 and 7 tie.
            return np.asarray(order, np.uint32)
    whole = np.asarray(pc.match_substring_regex(texts, f"^{_WHOLE_NUMBER.pattern}$"))
    parts = ((np.flatnonzero(whole), _by_value), (np.flatnonzero(~whole), _by_bytes))
    orders = [places[sort(texts.take(places))] for places, sort in parts if len(places)]
    return np.concatenate(orders).astype(np.uint32)


def _by_value(texts: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        values = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        values = texts.cast(pa.decimal128(38))
    keys = [("value", "ascending"), ("text", "ascending")]
    return pc.sort_indices(pa.record_batch({"value": values, "text": texts}), sort_keys=keys).to_numpy()


def _by_bytes(texts: Any) -> Any:
    """Numbers sort several times as quickly, so the first bytes that can differ are taken as one."""
    import pyarrow as pa
    import pyarrow.compute as pc

    raw, width = texts.cast(pa.large_binary()), _KEY.itemsize
    least, most = pc.min_max(raw).as_py().values()
    shared = next((at for at, byte in enumerate(least) if byte != most[at]), len(least))
    zeros, nothing = (pa.scalar(each, raw.type) for each in (bytes(width), b""))
    padded = pc.binary_join_element_wise(pc.binary_slice(raw, shared, shared + width), zeros, nothing)
    heads = pc.binary_slice(padded, 0, width).buffers()[2]
    keys = np.frombuffer(heads, _KEY, len(raw)).astype(np.uint64)
    order = keys.argsort()
    same = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    order[tied] = order[tied][pc.array_sort_indices(raw.take(order[tied])).to_numpy()]
    return order
