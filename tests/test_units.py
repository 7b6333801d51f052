import pytest

from jaxscale import InputError
from jaxscale.core import units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_count, "110M", 110e6),
        (units.parse_count, "3e8", 3e8),
        (units.parse_count, "1.3b", 1.3e9),
        (units.parse_bytes, "25MiB", 25 * 2**20),
        (units.parse_bytes, "8 Gb", 1e9),
        (units.parse_bandwidth, "100Gbit/s", 12.5e9),
        (units.parse_bandwidth, "100Gbps", 12.5e9),
        (units.parse_bandwidth, "12.5GB/s", 12.5e9),
        (units.parse_bandwidth, "8x400Gbit/s", 400e9),
        (units.parse_bandwidth, 3e9, 3e9),
        (units.parse_duration, "300ms", 0.3),
        (units.parse_duration, "36h", 129600),
        (units.parse_share, "90%", 0.9),
        (units.parse_whole, "8.0", 8),
    ],
)
def test_units_are_read(parse, text, value):
    assert parse(text, "--flag") == pytest.approx(value)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (units.parse_bytes, "14gb"),
        (units.parse_bytes, "14G"),
        (units.parse_bandwidth, "100G"),
        (units.parse_bandwidth, "100gbps"),
        (units.parse_duration, "5m"),
        (units.parse_count, "-7B"),
        (units.parse_count, "1e999"),
        (units.parse_count, "nan"),
        (units.parse_share, "90"),
        (units.parse_whole, "2.5"),
    ],
)
def test_ambiguous_or_impossible_values_are_refused_by_name(parse, text):
    with pytest.raises(InputError, match=f"--flag: .*{text}"):
        parse(text, "--flag")


def test_the_forms_of_a_plan_and_a_layout():
    assert units.parse_duration("30d", "--mtbf") == 30 * 86400
    assert [units.parse_count(text, "--tokens") for text in ("2T", "4Mi")] == [2e12, 4 * 2**20]
    assert units.parse_bytes("62GiB", "memory") == 62 * 2**30
