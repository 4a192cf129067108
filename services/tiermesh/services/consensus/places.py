"""Where a validator's votes are held, which fixes a committee's memory in advance.

Each validator has a place for every type, round modulo 4 and height modulo a power of two. A vote gives way
only to the same validator's later vote, so votes for far heights or rounds displace nobody else's.
"""

from tiermesh.checks.ballots import SEAL

ROUNDS_HELD = 4
_MOST_HEIGHTS = 1024
_AIMED_PLACES = 1 << 20
# Two layers, each with a row number and a seal.
_PLACE_BYTES = 2 * (4 + SEAL.size)


def heights_held(validators: int) -> int:
    fitting = _AIMED_PLACES // (2 * ROUNDS_HELD * validators)
    return min(_MOST_HEIGHTS, 1 << max(1, fitting.bit_length() - 1))


def places_held(validators: int) -> int:
    return 2 * ROUNDS_HELD * heights_held(validators)


def place_of(height: int, round_number: int, vote_type: int, heights: int) -> int:
    # Round 0 lies together, so a committee that needs no other never touches the remaining pages.
    return (round_number % ROUNDS_HELD * 2 + vote_type - 1) * heights + height % heights


def vote_bytes(validators: int) -> int:
    return places_held(validators) * validators * _PLACE_BYTES
