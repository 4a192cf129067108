"""What a device should be able to prove, going by what it says of itself.

A claim sizes the first challenge and is shown beside the proven tier. It routes nothing.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tiermesh.checks.tiers import DEFAULT_RULES, Tier, TierRule, tier_for

Basis = Literal["table", "rule", "default"]

#: The share of its peak that an H100 SXM proves in cuBLAS panels, as any card can. No other is measured.
PROVEN_SPEED_SHARE = 0.63
PROVEN_MEMORY_SHARE = 0.7
CPU_TOPS_PER_CORE = 0.03

# What is assumed where a GPU does not say: just enough for the lowest tier of GPUs.
_DEFAULT_TOPS = 6.0
_DEFAULT_MEMORY_BYTES = 2 * 10**9
_DEFAULT_CLOCK_MHZ = 1000
# Well above any real device. A figure beyond these is a driver's error code or a lie, and counts as unknown.
_MAX_PROCESSORS = 4096
_MAX_CLOCK_MHZ = 10_000
_MAX_MEMORY_BYTES = 1 << 48

#: NVIDIA's dense INT8 peaks, in TOPS. Figures quoted with sparsity are halved, and the "AI TOPS" of the
#: RTX 50 series, which are sparse FP4, are quartered. An Ampere or Ada card with no INT8 figure has eight
#: times its FP32 rate, as the others do. The GH200 and H800 have the H100's chip.
PEAK_TOPS: Mapping[str, float] = {
    "b200": 4500,
    "gh200": 1979,
    "h200": 1979,
    "h200 nvl": 1670,
    "h100": 1979,
    "h100 nvl": 1670,
    "h100 pcie": 1513,
    "h800": 1979,
    "h800 pcie": 1513,
    "h20": 296,
    "l40s": 733,
    "l40": 362,
    "l20": 239,
    "l4": 242,
    "a100": 624,
    "a800": 624,
    "a40": 299,
    "a30": 330,
    "a16": 36,  # Each of the board's four GPUs.
    "a10": 250,
    "t4": 130,
    "rtx 6000 ada": 728,
    "rtx 5000 ada": 522,
    "rtx 4000 ada": 214,
    "rtx 4000 sff ada": 153,
    "rtx a6000": 310,
    "rtx a5000": 222,
    "rtx a4000": 153,
    "rtx a400": 22,
    "rtx 5090": 838,
    "rtx 5080": 450,
    "rtx 5070 ti": 352,
    "rtx 5070": 247,
    "rtx 4090": 661,
    "rtx 4080 super": 418,
    "rtx 4080": 390,
    "rtx 4070 ti super": 353,
    "rtx 4070 ti": 321,
    "rtx 4070 super": 284,
    "rtx 4070": 233,
    "rtx 4060 ti": 177,
    "rtx 4060": 121,
    "rtx 3090 ti": 320,
    "rtx 3090": 285,
    "rtx 3080 ti": 273,
    "rtx 3080": 238,
    "rtx 3070 ti": 174,
    "rtx 3070": 163,
    "rtx 3060 ti": 130,
    "rtx 3060": 102,
    "titan rtx": 261,
    "rtx 2080 ti": 228,
    "rtx 2080 super": 178,
    "rtx 2080": 170,
    "rtx 2070 super": 145,
    # No INT8 tensor cores: four times the published FP32 rate, through the DP4A instruction.
    "v100": 63,
    "v100 pcie": 56,
    "p40": 47,
    "p4": 22,
    "gtx 1660 ti": 22,
    "gtx 1650": 12,
    "gtx 1080 ti": 45,
    "gtx 1080": 35,
    "gtx 1070": 26,
}

# Memory as sold, in GiB, with the cards of that size. One that comes in two sizes is under the smaller.
_SIZES = {
    180: "b200",
    141: "h200, h200 nvl",
    96: "gh200, h20",
    94: "h100 nvl",
    80: "h100, h100 pcie, h800, h800 pcie",
    48: "l40s, l40, l20, a40, rtx 6000 ada, rtx a6000",
    40: "a100, a800",
    32: "rtx 5000 ada, rtx 5090",
    24: "l4, a30, a10, rtx a5000, rtx 4090, rtx 3090 ti, rtx 3090, titan rtx, p40",
    20: "rtx 4000 ada, rtx 4000 sff ada",
    16: "a16, t4, rtx a4000, rtx 5080, rtx 5070 ti, rtx 4080 super, rtx 4080, rtx 4070 ti super, "
    "v100, v100 pcie",
    12: "rtx 5070, rtx 4070 ti, rtx 4070 super, rtx 4070, rtx 3080 ti",
    11: "rtx 2080 ti, gtx 1080 ti",
    10: "rtx 3080",
    8: "rtx 4060 ti, rtx 4060, rtx 3070 ti, rtx 3070, rtx 3060 ti, rtx 3060, rtx 2080 super, rtx 2080, "
    "rtx 2070 super, p4, gtx 1080, gtx 1070",
    6: "gtx 1660 ti",
    4: "rtx a400, gtx 1650",
}
MEMORY_GIB: Mapping[str, int] = {
    model: size for size, models in _SIZES.items() for model in models.split(", ")
}

# INT8 operations per multiprocessor and clock cycle, from each compute capability on.
_OPERATIONS = {
    (0, 0): 128,
    (6, 1): 1024,
    (6, 2): 256,
    (7, 0): 512,
    (7, 5): 2048,
    (8, 0): 4096,
    (8, 6): 2048,
    (8, 7): 4096,
    (8, 8): 2048,
    (9, 0): 8192,
    (10, 0): 16384,
    (10, 3): 512,  # Blackwell Ultra gave up most of its INT8 rate.
    (11, 0): 2048,
}
# Turing chips up to this size (GTX 16, T400 to T2000) lack tensor cores, under the same compute capability.
_SMALL_TURING_PROCESSORS = 24

_FILLER = re.compile(r"nvidia|geforce|tesla|generation|sxm\d?|hbm\de?|\d+gb?")


@dataclass(frozen=True)
class Claim:
    tier: Tier
    #: The INT8 rate that the device is expected to prove, in 10¹² operations a second.
    tops: float
    #: Whether the rate came from the card's name, from its size and generation, or from neither.
    basis: Basis


def estimate(
    *,
    backend: str,
    name: str | None,
    memory_bytes: int | None,
    processor_count: int | None,
    clock_mhz: int | None,
    compute_capability: tuple[int, int] | None,
    partitioned: bool,
    rules: Mapping[Tier, TierRule] = DEFAULT_RULES,
) -> Claim:
    """The claim of a device so described. None and zero mean unknown, and any description gets an answer."""
    processors = _plausible(processor_count, _MAX_PROCESSORS)
    if backend == "cpu":
        return Claim(Tier.BASIC, CPU_TOPS_PER_CORE * (processors or 1), "rule" if processors else "default")

    listed = computed = None
    if backend == "cuda":
        listed = None if partitioned else PEAK_TOPS.get(model_of(name or ""))
        if processors and compute_capability and compute_capability >= (1, 0):
            clock = _plausible(clock_mhz, _MAX_CLOCK_MHZ) or _DEFAULT_CLOCK_MHZ
            computed = processors * clock * _operations(compute_capability, processors) / 1e6

    basis: Basis
    # A card far smaller than its name is a slice or has been renamed. Clocks alone do not differ so much.
    if listed and not (computed and computed < listed / 3):
        tops, basis = listed * PROVEN_SPEED_SHARE, "table"
    elif computed:
        tops, basis = computed * PROVEN_SPEED_SHARE, "rule"
    else:
        tops, basis = _DEFAULT_TOPS, "default"
    memory = _plausible(memory_bytes, _MAX_MEMORY_BYTES) or _DEFAULT_MEMORY_BYTES
    return Claim(tier_for(tops, memory * PROVEN_MEMORY_SHARE, rules), tops, basis)


def listed_model(name: str) -> str | None:
    """The tables' key for a card as a driver or a seller names it, such as "RTX4090" or "A100-SXM4-80GB"."""
    written = model_of(name).replace(" ", "")
    keys = {key.replace(" ", ""): key for key in PEAK_TOPS}
    return next((keys[maker + written] for maker in ("", "rtx", "gtx") if maker + written in keys), None)


def model_of(name: str) -> str:
    """The table's spelling of a driver's name. Any word that may mean another card, like "Laptop", stays."""
    words = [word for word in re.split(r"[\s_-]+", name[:200].lower()) if word]
    model = " ".join(word for word in words if not _FILLER.fullmatch(word))
    # The PCIe card is listed apart only where it is slower.
    return model if model in PEAK_TOPS else model.removesuffix(" pcie")


def _operations(capability: tuple[int, int], processors: int) -> int:
    if capability == (7, 5) and processors <= _SMALL_TURING_PROCESSORS:
        return _OPERATIONS[7, 0]
    return _OPERATIONS[max(known for known in _OPERATIONS if known <= capability)]


def _plausible(value: int | None, most: int) -> int | None:
    return value if value and 0 < value <= most else None
