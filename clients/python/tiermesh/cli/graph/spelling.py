"""Arrow tables as lines of CSV or JSON. Only a cell that needs escaping becomes a Python object."""

import codecs
import json
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from tiermesh.cli.files import as_text
from tiermesh.client.readers.parallel import in_order

_BATCH_ROWS = 1 << 16
# Anything that `as_text` or quotes could be needed for.
_CAREFUL_IN_CSV = r'^[^\pL\pN_]|^$|[,";\t\r\n]'
_CAREFUL_IN_JSON = r'[^ -~]|["\\]'


def write_csv(file: IO[bytes], rows: Any) -> None:
    import pyarrow.compute as pc

    texts = [column for column in rows.columns if _is_text(column)]
    if any(pc.any(pc.invert(pc.string_is_ascii(column))).as_py() for column in texts):
        file.write(codecs.BOM_UTF8)  # Without it, Excel reads the file in the machine's code page.
    file.write(f"{','.join(map(_csv_cell, rows.column_names))}\r\n".encode())
    between = ["", *[","] * (rows.num_columns - 1), "\r\n"]
    file.writelines(_lines(rows, between, _CAREFUL_IN_CSV, _csv_cell, ""))


def write_json_items(file: IO[bytes], rows: Any, *, as_pairs: bool) -> None:
    """What goes within a list of objects, or with `as_pairs` within one object of the two columns."""
    quotes = ['"' if _is_text(column) else "" for column in rows.columns]
    keys = [f"{', ' if n else '{'}{json.dumps(name)}: " for n, name in enumerate(rows.column_names)]
    signs = ["", ": ", ""] if as_pairs else [*keys, "}"]
    between = list(map("".join, zip([",\n    ", *quotes], signs, [*quotes, ""], strict=True)))
    lines = _lines(rows, between, _CAREFUL_IN_JSON, lambda text: json.dumps(text)[1:-1], "null")
    for number, data in enumerate(lines):
        file.write(data if number else data[1:])


def _lines(
    rows: Any, between: Sequence[str], careful: str, escaped: Callable[[str], str], null: str
) -> Iterator[memoryview]:
    """Batches of rows, with `between` before, among and after the cells. Only a number may be null."""
    import pyarrow as pa
    import pyarrow.compute as pc

    first, *others, nothing = (pa.scalar(text, pa.large_string()) for text in (*between, ""))

    def spelt(batch: Any) -> memoryview:
        cells = (
            _escaped(column, careful, escaped) if _is_text(column) else _digits(column).fill_null(null)
            for column in batch.columns
        )
        parts = (part for pair in zip(cells, others, strict=True) for part in pair)
        lines = pc.binary_join_element_wise(first, *parts, nothing)
        return memoryview(lines.buffers()[2])[: pc.sum(pc.binary_length(lines)).as_py()]

    return in_order(spelt, filter(len, rows.to_batches(_BATCH_ROWS)), lambda batch: batch.nbytes)


def _is_text(column: Any) -> bool:
    return bool(column.type == "large_string")


def _escaped(cells: Any, careful: str, escaped: Callable[[str], str]) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not (odd := pc.match_substring_regex(cells, careful)).true_count:
        return cells
    distinct = cells.filter(odd).dictionary_encode()
    spelt = pa.array(map(escaped, distinct.dictionary.to_pylist()), cells.type)
    return pc.replace_with_mask(cells, odd, spelt.take(distinct.indices))


def _digits(numbers: Any) -> Any:
    """The shortest that read back exactly. A float that is whole keeps a `.0`, so that it stays a float."""
    import pyarrow as pa
    import pyarrow.compute as pc

    digits = numbers.cast(pa.large_string())
    if pa.types.is_floating(numbers.type) and (whole := pc.ascii_is_decimal(digits)).true_count:
        return pc.if_else(whole, pc.binary_replace_slice(digits, 99, 99, ".0"), digits)
    return digits


def _csv_cell(text: str) -> str:
    text = as_text(text)
    return '"' + text.replace('"', '""') + '"' if not text or any(s in text for s in ',"\r\n') else text
