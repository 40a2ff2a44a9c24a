from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndforge.errors import InputError
from ndforge.plan import amounts

READERS = [amounts.length, amounts.size, amounts.seconds, amounts.share, amounts.dollars]


@pytest.mark.parametrize("text", ["70B", "70b", "70e9", "7E10", "70,000,000,000", " 70 B ", 70e9])
def test_a_count_in_any_spelling(text):
    assert amounts.count("n", text, most="1T") == 70 * 10**9


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (amounts.length, "32k", 32_768),
        (amounts.length, "4M", 4_194_304),
        (amounts.length, "1,024", 1024),
        (amounts.length, "1\u202f024", 1024),
        (amounts.size, "141GB", 141 * 10**9),
        (amounts.size, "141GiB", 141 * 2**30),
        (amounts.seconds, "10min", 600),
        (amounts.seconds, "2000h", 7_200_000),
        (amounts.share, "30%", Fraction(3, 10)),
        (amounts.share, 0.3, Fraction(3, 10)),
        (amounts.dollars, "$98.32", Fraction(9832, 100)),
        (amounts.rate, "1.1", 1_100_000_000),
        (amounts.rate, "80Gb/s", 10**10),
        (amounts.rate, "80Gbps", 10**10),
        (amounts.rate, "80GB/s", 8 * 10**10),
    ],
)
def test_units(read, text, value):
    assert read("x", text) == value


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("-5", "cannot be negative"),
        (0, "cannot be zero"),
        (float("nan"), "not a number"),
        ("inf", "not a number"),
        ("", "not a number"),
        (True, "not a number"),
        ("1,5", "not a number"),
        ("0,500", "not a number"),
        ("8GB", "not a number"),
        ("1e999", "over the limit of 1,000"),
        ("1e999999999", "not a number"),
        pytest.param(10**5000, "over the limit", id="huge"),
        ("2.5", "not a whole number"),
    ],
)
def test_a_bad_count_is_refused_with_its_name_and_a_fix(text, problem):
    with pytest.raises(InputError, match=f"^nodes is .*{problem}") as refusal:
        amounts.count("nodes", text, most=1000)
    assert refusal.value.fix


@given(st.sampled_from(READERS), st.text("0123456789.,eE-+ kMBGi%$sh\0", max_size=8) | st.floats())
def test_anything_is_read_as_positive_or_refused(read, text):
    try:
        value = read("x", text)
    except InputError as error:
        assert error.cause.isprintable()
    else:
        assert value > 0
