"""XML from users. Entities are never expanded, and nothing outside the file is ever fetched."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.parsers import expat

from lxml import etree

from tiermesh.client.readers.source import Source
from tiermesh.wire.errors import InvalidInputError

Element = etree._Element

_DECLARATION = re.compile(rb"\s*<\?xml\s[^<>]*\?>")
_DECLARED_ENCODING = re.compile(rb"""encoding\s*=\s*["']([\w.:-]+)""")
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Root:
    """The document's first tag, as written."""

    tag: str
    attributes: dict[str, str]

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]


class _FoundRootError(Exception):
    """Stops expat, which has no other way to be stopped."""


def is_markup(source: Source) -> bool:
    return next(source.text(1024, source.codec())).lstrip(b" \t\r\n\0").startswith(b"<")


def utf8(source: Source) -> Iterator[bytes]:
    """The document as UTF-8, less its declaration, which would no longer be true."""
    declaration = _DECLARATION.match(source.head())
    named = declaration and _DECLARED_ENCODING.search(declaration[0])
    # A declaration that can be read as ASCII is not in UTF-16, whatever it says. .NET writes those.
    declared = named[1].decode() if named and not named[1].lower().startswith(b"utf") else None
    chunks = source.text(_CHUNK_BYTES, source.codec(declared))
    first = next(chunks)
    if found := _DECLARATION.match(first):
        first = b"\n" * found[0].count(b"\n") + first[found.end() :]
    return itertools.chain([first], chunks)


def root_of(source: Source) -> Root:
    """Reads no further than the first tag, and refuses a DOCTYPE that could define anything."""

    def doctype(_name: str, system: str | None, _public: str | None, has_definitions: int) -> None:
        if system or has_definitions:
            cause = "its DOCTYPE could define XML entities, which are never expanded: remove the DOCTYPE"
            raise source.error(cause, scanner.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        raise _FoundRootError(Root(tag, attributes))

    scanner = expat.ParserCreate("utf-8")
    scanner.StartDoctypeDeclHandler, scanner.StartElementHandler = doctype, start
    head = next(utf8(source))
    if b"\0" in head[:64]:
        raise source.error("it looks like UTF-16 with no byte-order mark: try --encoding utf-16-le")
    try:
        scanner.Parse(head, True)
    except _FoundRootError as found:
        root: Root = found.args[0]
        return root
    except expat.ExpatError as error:
        raise source.error(f"bad XML: {expat.ErrorString(error.code)}", error.lineno) from None
    raise source.error("it has no XML element")


def parse(data: bytes) -> Element:
    """Only for UTF-8 whose prolog is known to define no entities."""
    parser = etree.XMLParser(
        encoding="utf-8",
        resolve_entities=False,
        no_network=True,
        load_dtd=False,
        collect_ids=False,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
    )
    return etree.fromstring(data, parser)


def document(source: Source) -> Element:
    """A whole small file, with namespaces taken off its tags."""
    root_of(source)
    try:
        root = parse(b"".join(utf8(source)))
    except etree.XMLSyntaxError as error:
        raise syntax_error(source, error) from None
    for element in root.iter("*"):
        element.tag = element.tag.rpartition("}")[2]
    return root


def syntax_error(source: Source, error: etree.XMLSyntaxError, lines_before: int = 0) -> InvalidInputError:
    # libxml2 counts lines from the start of the piece that it was given.
    cause = re.sub(r",? line \d+(, column \d+)?", "", error.msg).strip()[:200]
    if "encoding" in cause or "UTF-8" in cause:
        cause = "this is not UTF-8 text: name its encoding in <?xml …?> or, for a log, with --encoding"
    elif "depth" in cause:
        cause = "elements are nested more than 256 deep, which is the limit"
    elif cause.startswith("Premature end"):
        cause = "the file is cut off"
    else:
        cause = f"bad XML: {cause}"
    return source.error(cause, lines_before + (error.lineno or 1))


def line_of(element: Element) -> int:
    line: int = element.sourceline  # type: ignore[assignment]
    return line
