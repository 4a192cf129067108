"""XES traces in the plain form that tools write, read without a tree: flat attributes, key before value.

In that form `"` only bounds a key or a value, so every second pair of quotes holds a value. The text from one
value to the next is a joint: the end of a tag, any tags of events and traces, and the next attribute's key. A
log has few distinct joints, and each is matched once. RE2 then proves that the tags nest, and that the values
are text. Whatever passes all three is well-formed XML.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tiermesh.client.readers import markup

_BLANK = r"[ \t\r\n]"
# The predefined entities, and references that are surely to a character of XML.
_REFERENCE = (
    r"&(?:amp|lt|gt|quot|apos|#(?:9|1[03]|3[2-9]|[4-9]\d|[1-9]\d{2,3}|[1-4]\d{4})"
    r"|#x(?:[9aAdD]|[2-9a-fA-F][[:xdigit:]]|[1-9a-fA-F][[:xdigit:]]{2}|[1-9a-cA-C][[:xdigit:]]{3}));"
)
_NOT_TEXT = "<&\\x00-\\x1f\ufdd0\ufffe\uffff"
_VALUES = rf"\A(?:[^{_NOT_TEXT}]|{_REFERENCE})*\z"
# A joint has the quotes around it, so only a piece's first can lack the first part, and its last the last.
_JOINT = re.compile(
    rf'(?:"{_BLANK}*+/>)?(?P<tags>(?:{_BLANK}++|</?event>|</?trace>)*+)'
    rf'(?:<(?:string|date|int|float|boolean|id){_BLANK}++key="(?P<key>[^"{_NOT_TEXT}]*+)"{_BLANK}++value=")?'
)
# A piece's outline has a letter for each tag. An attribute's is `a`.
_LETTERS = {"<trace>": "t", "</trace>": "T", "<event>": "e", "</event>": "E"}
_OUTLINE = r"\A(?:t(?:a|ea*E)*T)*\z"


@dataclass(frozen=True)
class Values:
    """What a piece holds. An attribute that is missing is empty text."""

    cases: pa.StringArray
    #: Each trace's number of events.
    lengths: NDArray[np.int64]
    #: For each key that was asked for, the events' values.
    columns: list[pa.StringArray]


def read(data: bytes, case_key: str, event_keys: Sequence[str]) -> Values | None:
    """None unless `data` is whole traces of the plain form."""
    quotes = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))
    if len(quotes) % 4:
        return None
    bounds = np.zeros(len(quotes) // 2 + 2, np.int32)
    bounds[1:-1:2], bounds[2:-1:2], bounds[-1] = quotes[2::4] + 1, quotes[3::4], len(data)
    cells = pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(data))
    joints = cells.take(np.arange(0, len(cells), 2)).dictionary_encode()
    values = cells.take(np.arange(1, len(cells), 2))
    try:
        distinct = [_JOINT.fullmatch(joint) for joint in joints.dictionary.to_pylist()]
    except UnicodeDecodeError:
        return None
    if len(matches := [match for match in distinct if match]) < len(distinct):
        return None
    outline = _joined(pa.array(list(map(_letters, matches)), pa.string()).take(joints.indices), "")
    # The quotes keep a character or a reference from being made of two values.
    if not (_is(outline, _OUTLINE) and _is(_joined(values, '"'), _VALUES)):
        return None

    letters = np.frombuffer(outline[0].as_buffer(), np.uint8)
    between = np.flatnonzero(letters != ord("a"))
    tags = letters[between]
    # For each attribute, the last tag of a trace or an event before it.
    after = np.repeat(np.arange(len(tags)), np.diff(between, append=len(letters)) - 1)
    opens_trace, opens_event = tags == ord("t"), tags == ord("e")
    traces, events, in_event = np.cumsum(opens_trace), np.cumsum(opens_event), opens_event[after]
    trace_count, event_count = int(opens_trace.sum()), int(opens_event.sum())
    kinds, has_references = joints.indices.to_numpy()[:-1], b"&" in data

    def column(key: str, inside: NDArray[np.bool_], owners: NDArray[np.int64], count: int) -> pa.StringArray:
        found = np.flatnonzero(np.array([match["key"] == key for match in matches]).take(kinds) & inside)
        owned = owners[after[found]]
        firsts = np.diff(owned, prepend=0) > 0
        if len(found) == count and firsts.all():
            texts = values.take(found)
        else:
            rows = np.full(count, -1)
            rows[owned[firsts] - 1] = found[firsts]
            texts = values.take(pa.array(rows, mask=rows < 0)).fill_null("")
        return pc.utf8_trim_whitespace(_unescaped(texts) if has_references else texts)

    return Values(
        column(case_key, ~in_event, traces, trace_count),
        np.diff(events[opens_trace], append=event_count),
        [column(key, in_event, events, event_count) for key in event_keys],
    )


def _letters(joint: re.Match[str]) -> str:
    return "".join(_LETTERS[tag] for tag in re.findall("<.*?>", joint["tags"])) + "a" * (
        joint["key"] is not None
    )


def _joined(texts: pa.StringArray, sign: str) -> pa.StringArray:
    """One text."""
    whole = pa.ListArray.from_arrays(np.array([0, len(texts)], np.int32), texts)
    return pc.binary_join(whole, pa.scalar(sign, pa.string()))


def _is(text: pa.StringArray, form: str) -> bool:
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return bool(pc.match_substring_regex(text, form)[0].as_py())


def _unescaped(column: pa.StringArray) -> pa.StringArray:
    if not pc.any(pc.match_substring(column, "&")).as_py():
        return column
    coded = column.dictionary_encode()
    tags = "".join(f'<a v="{value}"/>' for value in coded.dictionary.to_pylist())
    return pa.array([tag.get("v") for tag in markup.parse(f"<a>{tags}</a>".encode())]).take(coded.indices)
