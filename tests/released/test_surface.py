"""What a release has named is never taken away. New names may be added."""

import pkgutil
from pathlib import Path

import pytest

from tests.support.surface import string_literals, surface

RELEASES = {
    path.name.removesuffix(".surface.txt"): set(path.read_text().splitlines())
    for path in sorted(Path(__file__).with_name("releases").glob("*.surface.txt"))
}
PINNED = set().union(*RELEASES.values())


def pinned(kind):
    found = {line.removeprefix(f"{kind} ") for line in PINNED if line.startswith(f"{kind} ")}
    assert found
    return found


@pytest.fixture(scope="module")
def current():
    return surface()


def test_no_released_name_is_gone(current):
    names = {line for line in PINNED if not line.startswith(("code ", "import "))}
    assert "child batchgauge_profiling.child" in names
    assert sorted(names - current) == []


def test_no_released_error_code_is_gone():
    assert sorted(pinned("code") - string_literals()) == []


def test_classes_are_found_where_a_pickle_names_them():
    for name in pinned("import"):
        assert isinstance(pkgutil.resolve_name(name), type)


@pytest.mark.parametrize("release", RELEASES)
def test_no_closed_set_in_an_answer_has_a_new_value(current, release):
    """The released client refuses a status, verdict, severity or file kind that it doesn't know."""
    known = {line for line in RELEASES[release] if line.startswith("answer ") and " = " in line}
    closed = {line.partition(" = ")[0] for line in known}
    assert any(key.endswith(".files[].kind") for key in closed)
    values = {line for line in current if line.partition(" = ")[0] in closed}
    assert sorted(values - RELEASES[release]) == []
