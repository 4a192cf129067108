"""Digests and counters: five field elements, also written as a number in base p or as 80 hex digits."""

import re
import struct
from collections.abc import Iterable
from typing import SupportsIndex, cast

from tiermesh.kernels.ranges import whole

#: The field's order.
P = 2**64 - 2**32 + 1
DIGEST_LENGTH = 5
#: How many different digests, or counters, there are.
DIGEST_COUNT: int = P**DIGEST_LENGTH

Digest = tuple[int, int, int, int, int]


def checked_digest(name: str, elements: Iterable[SupportsIndex]) -> Digest:
    if isinstance(elements, str | bytes) or not isinstance(elements, Iterable):
        raise ValueError(f"{name} must be {DIGEST_LENGTH} field elements, not {type(elements).__name__}")
    digest = tuple(whole(f"{name}[{i}]", x, 0, P - 1) for i, x in enumerate(elements))
    if len(digest) != DIGEST_LENGTH:
        raise ValueError(f"{name} must be {DIGEST_LENGTH} field elements, not {len(digest)}")
    return cast(Digest, digest)


def digest_value(digest: Iterable[SupportsIndex]) -> int:
    """Σ dᵢpⁱ: the number that is compared with a threshold."""
    value = 0
    for element in reversed(checked_digest("digest", digest)):
        value = value * P + element
    return value


def digest_from_value(value: int) -> Digest:
    """The digits of `value` in base p, lowest first."""
    rest = whole("value", value, 0, DIGEST_COUNT - 1)
    digits = []
    for _ in range(DIGEST_LENGTH):
        rest, digit = divmod(rest, P)
        digits.append(digit)
    return cast(Digest, tuple(digits))


def digest_hex(digest: Iterable[SupportsIndex]) -> str:
    """Five little-endian 64-bit words, as 80 hex digits."""
    return struct.pack("<5Q", *checked_digest("digest", digest)).hex()


def digest_from_hex(text: str) -> Digest:
    """The inverse of `digest_hex`."""
    if not isinstance(text, str) or not re.fullmatch("[0-9a-fA-F]{80}", text):
        raise ValueError(f"a digest is 80 hex digits, not {text!r:.100}")
    return checked_digest("digest", struct.unpack("<5Q", bytes.fromhex(text)))
