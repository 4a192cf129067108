import math
from fractions import Fraction

import numpy as np
import pytest

from tiermesh.kernels.ranges import real, whole


@pytest.mark.parametrize("value", [3, np.uint8(3), np.array(3)])
def test_a_whole_number_comes_back_as_a_plain_int(value):
    assert (whole("n", value, 3, 3), type(whole("n", value, 3, 3))) == (3, int)


@pytest.mark.parametrize(
    ("value", "shown"),
    [(-1, "-1"), (np.int64(1001), "1001"), (2.0, "2.0"), (True, "True"), ("2", "'2'"), (None, "None")],
)
def test_what_is_no_whole_number_in_range_is_named(value, shown):
    with pytest.raises(ValueError, match=f"^n must be a whole number from 0 to 1,000, not {shown}$"):
        whole("n", value, 0, 1000)


@pytest.mark.parametrize("value", [0.5, np.float32(0.5), Fraction(1, 2)])
def test_a_real_number_comes_back_as_a_plain_float(value):
    assert (real("x", value, 0, 1), type(real("x", value, 0, 1))) == (0.5, float)


@pytest.mark.parametrize("value", [-0.1, math.nan, True, "1", 1j])
def test_what_is_no_real_number_in_range_is_named(value):
    with pytest.raises(ValueError, match=r"^x must be a number from 0 to inf, not "):
        real("x", value, 0, math.inf)


@pytest.mark.parametrize("check", [whole, real])
def test_a_huge_value_gives_a_short_error(check):
    for value in (2**100_000, "9" * 100_000):
        with pytest.raises(ValueError, match=r"^n must be .{1,80}$"):
            check("n", value, 0, 1)
