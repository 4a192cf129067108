"""Patterns: code with `$X` for one node, `$_` for any, and `$$$X` for zero or more."""

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.code import flatten
from tiermesh.kernels.code import program as p
from tiermesh.kernels.code.languages import ERROR, NAMED, TEXT, Context, Language, language_named
from tiermesh.kernels.code.trees import tree_of

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_PATTERN_NODES = p.MAX_STEPS
MAX_TEXT_BYTES = 16 << 10
#: A variable: its dollar signs and its name.
VARIABLE = re.compile(rb"(\$\$\$|\$(?=[A-Z_]))([A-Z_][A-Z_0-9]*|)")
_CACHED_PATTERNS = 16_384


@dataclass(frozen=True, eq=False)
class Pattern:
    """Make one with `compile_pattern`."""

    language: str
    text: str
    #: The names that it binds, in order of their first use.
    variables: tuple[str, ...]
    #: Those of them that are written `$$$X`.
    sequences: frozenset[str]
    _steps: NDArray[np.int32] = field(repr=False)
    _find_shapes: Callable[[], NDArray[np.uint64]] = field(repr=False)
    #: The grammar's name for each step's node.
    _types: tuple[str, ...] = field(repr=False)

    @functools.cached_property
    def _shapes(self) -> NDArray[np.uint64]:
        """Hashing loads Numba, which a client that only checks its patterns does without."""
        return self._find_shapes()


def compile_pattern(language: str, text: str) -> Pattern:
    """The most recently used are remembered, so calling this again costs nothing."""
    return _compiled(language_named(language).name, text)


def checked_bytes(text: str, what: str) -> bytes:
    """As UTF-8 with plain line ends."""
    source = text.replace("\r\n", "\n").encode(errors="surrogateescape")
    if len(source) > MAX_TEXT_BYTES:
        raise ValueError(f"a {what} has {len(source):,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    return source


@functools.lru_cache(_CACHED_PATTERNS)
def _compiled(language_name: str, text: str) -> Pattern:
    language, source = language_named(language_name), checked_bytes(text, "pattern").strip()
    try:
        if not source:
            raise ValueError("it is empty")
        if re.search(rb"(?<!\$)\$\$[A-Z_]", source):
            raise ValueError("a variable has one dollar sign, or three")
        builder = _first_that_parses(language, source)
        steps = builder.steps()
    except ValueError as error:
        raise ValueError(f"bad {language.name} pattern {text!r:.200}: {error}") from None
    sequences = (name for name, step in builder.bound.items() if steps[step, p.ACTION] != p.ONE)
    return Pattern(
        language.name,
        text,
        tuple(builder.bound),
        frozenset(sequences),
        steps,
        functools.partial(_shapes, language, builder.text, builder.columns, builder.numbers),
        tuple(builder.types),
    )


def _shapes(language: Language, text: bytes, columns: flatten.Columns, numbers: list[int]) -> Any:
    return tree_of(language, text, columns)["shape"][numbers]


class _SyntaxError(ValueError):
    pass


def _first_that_parses(language: Language, source: bytes) -> "_Builder":
    """A variable may stand where the grammar allows no name, so a parse with errors is the second choice."""
    faults, flawed = [], []
    for spelt, context in itertools.product(_spellings(source), language.contexts):
        try:
            builder = _Builder(language, source, spelt, context)
        except _SyntaxError as fault:
            faults.append(fault)
            continue
        if builder.clean:
            return builder
        flawed.append(builder)
    if flawed:
        return flawed[0]
    raise faults[0]


def _spellings(source: bytes) -> list[bytes]:
    """Each variable as a name; then as a string or a block where only those can be. No offset moves."""
    names = VARIABLE.sub(lambda found: found[0].replace(b"$", b"Z"), source)

    def respelt(found: re.Match[bytes]) -> bytes:
        inner = b" " * (len(found[0]) - 2)
        if re.search(rb"\b(from|import)\s+\Z", source[max(0, found.start() - 32) : found.start()]):
            return b'"' + inner + b'"'
        if re.match(rb"\s+(else|while)\b", source[found.end() : found.end() + 32]):
            return b"{" + inner + b"}"
        return found[0].replace(b"$", b"Z")

    return list(dict.fromkeys([names, VARIABLE.sub(respelt, source)]))


class _Builder:
    """The pattern's steps, as it parses in one context."""

    def __init__(self, language: Language, source: bytes, spelt: bytes, context: Context) -> None:
        self._language, self.text = language, context[0] + source + context[1]
        root = language.parse(context[0] + spelt + context[1])
        self._start, self._end = len(context[0]), len(context[0]) + len(source)
        self._nodes, depths = flatten.preorder(self._top(root))
        self.columns = flatten.columns(self._nodes, depths)
        self._children = _children(depths)
        # TypeScript's `Array<$A>` is also an expression, which nobody means.
        misread = self._nodes[0].type == "instantiation_expression"
        self.clean = not misread and not any(node.is_error for node in self._nodes)
        self.types: list[str] = []
        self._rows: list[list[int]] = []
        #: Each step's node.
        self.numbers: list[int] = []
        #: The step that first binds each variable.
        self.bound: dict[str, int] = {}
        self._add(0, -1, -1, 0)

    def steps(self) -> NDArray[np.int32]:
        if self._rows[0][p.ACTION] == p.RUN:
            raise ValueError("it needs some code around its $$$")
        parents_with_more = {(row[p.PARENT], row[p.PREVIOUS]) for row in self._rows}
        repeats = any(row[p.SAME] >= 0 for row in self._rows)
        runs: list[int] = []
        for step, row in enumerate(self._rows):
            if row[p.ACTION] == p.RUN and (row[p.PARENT], step) not in parents_with_more:
                row[p.ACTION] = p.REST
            if not repeats:
                # Nothing depends on how a finished subtree matched, or an earlier run in the same list.
                above = self._ancestors(step)[1 if row[p.ACTION] == p.RUN else 0 :]
                runs = [run for run in runs if self._rows[run][p.PARENT] in above]
            row[p.RETRY] = runs[-1] if runs else -1
            if row[p.ACTION] == p.RUN:
                runs.append(step)
        return np.array(self._rows, np.int32)

    def _top(self, root: "Node") -> "Node":
        """The innermost node that is the whole pattern."""
        top = root.descendant_for_byte_range(self._start, self._end) or root
        while top.child_count == 1 or (top.child_count == 2 and top.children[1].is_missing):
            top = top.children[0]
        # A statement may take in the semicolon or line end that its context supplies.
        whole = top.start_byte == self._start and self.text[self._end : top.end_byte].strip() in (b"", b";")
        if (
            top.type in ("module", "program", "source_file", "statement_list", "translation_unit")
            or not whole
        ):
            raise _SyntaxError(_fault(top) if top.has_error else "it must be one node, such as one statement")
        if root.has_error and not top.has_error and not (top.next_sibling and top.next_sibling.is_missing):
            raise _SyntaxError(_fault(top))
        return top

    def _add(self, number: int, parent: int, previous: int, depth: int) -> int:
        """Returns the step that its next sibling follows."""
        node, step = self._nodes[number], len(self._rows)
        if node.is_missing and node.type != ";":
            raise _SyntaxError(_fault(node))
        if node.start_byte == node.end_byte or node.start_byte >= self._end:
            return previous
        if step >= p.MAX_STEPS:
            raise ValueError(f"it has more than {p.MAX_STEPS} nodes")
        kind, children = int(self._language.kinds[min(node.kind_id, ERROR)]), self._children[number]
        if not children and kind & NAMED:
            kind |= TEXT
        row = [
            p.BRANCH if children and not kind & TEXT else p.LEAF,
            kind,
            parent,
            previous,
            -1,
            -1,
            -1,
            depth,
        ]
        self._rows.append(row)
        self.numbers.append(number)
        self.types.append(node.type)
        if row[p.ACTION] == p.LEAF and node.end_byte > self._end and node.is_named:
            raise _SyntaxError(_fault(node))  # A macro's body has taken in the context's semicolon.
        if variable := VARIABLE.fullmatch(self.text, node.start_byte, min(node.end_byte, self._end)):
            self._bind(step, variable[2].decode(), p.ONE if variable[1] == b"$" else p.RUN)
        elif node.is_error:
            raise _SyntaxError(_fault(node))
        elif node.type == "," and previous >= 0 and self._rows[previous][p.ACTION] == p.RUN:
            row[p.ACTION] = p.SEPARATOR
        elif row[p.ACTION] == p.BRANCH:
            last = -1
            for child in children:
                last = self._add(child, step, last, depth + 1)
        return step

    def _bind(self, step: int, name: str, action: int) -> None:
        row = self._rows[step]
        row[p.ACTION], row[p.KIND] = action, self._language.base
        if not name or name.startswith("_"):
            return
        if name not in self.bound:
            row[p.SLOT], self.bound[name] = len(self.bound), step
        elif self._rows[self.bound[name]][p.ACTION] == action:
            row[p.SAME] = self.bound[name]
        else:
            raise ValueError(f"it has both ${name} and $$${name}")

    def _ancestors(self, step: int) -> list[int]:
        """The nearest first."""
        parent = self._rows[step][p.PARENT]
        return [] if parent < 0 else [parent, *self._ancestors(parent)]


def _children(depths: list[int]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in depths]
    latest = {}
    for number, depth in enumerate(depths):
        latest[depth] = number
        if depth:
            children[latest[depth - 1]].append(number)
    return children


def _fault(node: "Node") -> str:
    return f"it does not parse: {node.type} is missing" if node.is_missing else "it does not parse"
