"""docs/limits.md against engine/base/limits.h."""

import re

from programs import ROOT

UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def limits_in_code():
    values = {}
    header = (ROOT / "engine/base/limits.h").read_text()
    for name, expression in re.findall(r"constexpr \S+ (k\w+)(?: = |\{)([^;}]+)", header):
        values[name] = eval(expression.replace("'", ""), {"__builtins__": {}}, values)
    assert len(values) == header.count("constexpr")
    return values


def numbers_in(text):
    found = re.findall(r"(\d+(?:,\d{3})*)(?: ([KMG]iB))?", text)
    return {int(digits.replace(",", "")) * UNITS.get(unit, 1) for digits, unit in found}


def test_the_table_gives_each_limit_once_with_its_value():
    limits = limits_in_code()
    listed = []
    for row in (ROOT / "docs/limits.md").read_text().splitlines():
        for name in re.findall(r"`(k[A-Z]\w+)`", row):
            assert limits[name] in numbers_in(row), name
            listed.append(name)
    assert sorted(listed) == sorted(limits)
