"""The text of an edge list: its comments, its separator, and cells that only blanks divide."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tiermesh.client.readers.source import Source, line_count
from tiermesh.client.readers.tables import (
    Block,
    Table,
    check_text,
    checked_separator,
    first_rows,
    whole_lines,
)

SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 1 << 18
_BLANKS = " "
_COMMENT = r"(?m)^[ \t]*(?:[#%]|// )[^\n]*"
# NetworkX's write_edgelist ends each line with a Python dict.
_ATTRIBUTES = r"[ \t]\{(?:'[^\n]*)?\}[ \t]*$"
_NUMBER = re.compile(r"[+\-−]?(?:\d+(?:[.,]\d+)?\.?|\.\d+)(?:[eE][+-]?\d+)?")


class Row(NamedTuple):
    cells: list[str]
    #: The number of its last line.
    line: int


@dataclass
class EdgeText(Table):
    """Comments become empty lines, so that every line keeps its number."""

    comments: bool = True
    #: Runs of spaces and tabs divide the cells. They are rewritten as tabs.
    blanks: bool = False
    #: The first comment that could as well be an edge.
    doubtful_line: int | None = field(default=None, init=False)

    @property
    def advice(self) -> str:
        if self.blanks:
            return "put quotes around an id that holds a space"
        return super().advice if self.quoting else "a cell may not hold a tab"

    def lines(self) -> Iterator[bytes]:
        line, sign = 1, " \t" if self.blanks else re.escape(self.separator)
        doubtful = re.compile(f"^[#%][^\\s#%][^\\n{sign}]*[{sign}]".encode(), re.MULTILINE)
        for data in super().lines():
            if self.comments and not self.doubtful_line and _has_comment_signs(data):
                found = doubtful.search(data)
                self.doubtful_line = found and line + data.count(b"\n", 0, found.start())
            line += line_count(data)
            kept = _uncommented(data) if self.comments else data
            yield _tabbed(kept, self.comments) if self.blanks else kept

    def columns(self, block: Block, wanted: Sequence[int]) -> list[pa.StringArray]:
        cells = super().columns(block, wanted)
        return cells if self.quoting or b'"' not in block.data else list(map(_unquoted, cells))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def open_text(source: Source, separator: str | None, comments: bool) -> tuple[EdgeText, list[Row]]:
    """The file with no header yet, and its first rows."""
    asked = _BLANKS if separator in ("space", _BLANKS) else checked_separator(source, separator)
    codec, head = source.codec(), b""
    for data in whole_lines(source, codec):
        if not head:
            check_text(source, data)
        head += _uncommented(data) if comments else data
        if len(head.lstrip()) >= _SAMPLE_BYTES:
            break
    head = head[: head.find(b"\n", len(head) - len(head.lstrip()) + _SAMPLE_BYTES) + 1 or None]

    samples = {sign: _sample(head, sign, comments) for sign in asked or "\t;|, "}
    sign = asked or _likeliest(head, samples)
    blanks, rows, quoting = sign == _BLANKS, samples[sign], sign not in " \t"
    if sign == "\t" and _usual_width(rows)[0] < len(rows):
        # Spreadsheets quote a cell that holds a tab or a line break.
        quoted = [Row(*row) for row in first_rows(head, sign, True, SAMPLE_ROWS)]
        if len(quoted) == _usual_width(quoted)[0] >= _usual_width(rows)[0] - 1 > 0:
            rows, quoting = quoted, True
    columns = [str(number + 1) for number in range(_usual_width(rows)[1])]
    text = EdgeText(source, codec, "\t" if blanks else sign, columns, 0, 0, quoting, comments, blanks)
    return text, rows


def _sample(head: bytes, sign: str, comments: bool) -> list[Row]:
    if sign not in " \t":
        return [Row(*row) for row in first_rows(head, sign, True, SAMPLE_ROWS)]
    rows = first_rows(_tabbed(head, comments) if sign == _BLANKS else head, "\t", False, SAMPLE_ROWS)
    if b'"' in head:
        rows = [(_unquoted(pa.array(cells)).to_pylist(), line) for cells, line in rows]
    return [Row(*row) for row in rows if any(row[0])]


def _likeliest(head: bytes, samples: dict[str, list[Row]]) -> str:
    """The first sign that divides as many rows alike as any other does."""
    spaced = samples[_BLANKS]
    numeric = [len(row.cells) > 1 and all(map(is_number, row.cells)) for row in spaced]
    if all(numeric) or re.search(_ATTRIBUTES.encode(), head, re.MULTILINE):
        # Tabs alone would split more quickly, but blanks also suit a file that mixes the two.
        return _BLANKS
    counts = {sign: _usual_width(rows)[0] for sign, rows in samples.items()}
    # Names and titles hold spaces too, so a real separator wins even if a few rows lack it.
    counts[_BLANKS] = (counts[_BLANKS] + 1) // 2
    return max(counts, key=lambda sign: counts[sign])


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """How many rows have the commonest count of cells above one, and that count."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 2))


def _has_comment_signs(data: bytes) -> bool:
    return b"#" in data or b"%" in data or (b"/" in data and b"// " in data)


def _uncommented(data: bytes) -> bytes:
    return _replaced(data, _COMMENT, "") if _has_comment_signs(data) else data


def _tabbed(data: bytes, comments: bool) -> bytes:
    if b"{" in data:
        data = _replaced(data, r"(?m)[ \t]\{[^\n]*'weight': (?:np\.\w+\()?([^,})\n]+)[^\n]*$", r" \1")
        data = _replaced(data, f"(?m){_ATTRIBUTES}", "")
    if comments and b"#" in data:
        data = _replaced(data, r"(?m)[ \t]#(?:[ \t][^\n]*)?$", "")
    if b'"' in data:
        data = _replaced(data, r'("(?:[^"\n\t]|"")*"[^ \t\n]*|[^ \t\n]+)[ \t]*', "\\1\t")
        return _replaced(data, r"(?m)^[ \t]+|\t$", "")
    data = data.replace(b" ", b"\t")
    if data.startswith(b"\t") or _is_ragged(data):
        data = _replaced(_replaced(data, r"\t\t+", "\t"), r"(?m)^\t|\t$", "")
    return data


def _is_ragged(data: bytes) -> bool:
    """Whether a tab lies next to another, or to a line's end."""
    return bool(pc.match_substring_regex(_as_array(data), r"\t[\t\n]|\n\t")[0].as_py())


def _as_array(data: bytes) -> pa.BinaryArray:
    return pa.array([data], pa.binary())


def _replaced(data: bytes, pattern: str, replacement: str) -> bytes:
    """By RE2, in linear time and without the GIL."""
    result: bytes = pc.replace_substring_regex(_as_array(data), pattern, replacement)[0].as_py()
    return result


def _unquoted(cells: pa.StringArray) -> pa.StringArray:
    """Quotes count only around a whole cell, so that `"Paris"@fr` and `5" disk` stay as they are."""
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    whole = pc.match_substring_regex(cells, r'^"(?:[^"]|"")*"$')
    return pc.if_else(whole, pc.utf8_trim_whitespace(inner), cells)
