"""Within `uniflow_train`, imports run one way."""

import re

import pytest

from helpers import ROOT

SOURCE = ROOT / "src/uniflow_train"
PACKAGES = (
    "cli",
    "coverage",
    "training",
    "evaluation",
    "labelling",
    "simulation",
    "datasets",
    "results",
    "stores",
    "recordings",
)
LOOSE = ("output.py", "progress.py")
ORDER = (*PACKAGES, *LOOSE)
"""Each imports only those after it."""


def imported_by(name):
    paths = [SOURCE / name] if name in LOOSE else (SOURCE / name).rglob("*.py")
    pattern = r"(?:from|import) uniflow_train(?:\.| import )(\w+)"
    return {found for path in paths for found in re.findall(pattern, path.read_text())}


def test_the_top_level_holds_only_what_is_ordered():
    assert {path.name for path in SOURCE.iterdir()} - {"__pycache__"} == {"__init__.py", "__main__.py", *ORDER}


@pytest.mark.parametrize("name", ORDER)
def test_nothing_imports_what_is_above_it(name):
    assert imported_by(name) <= {below.removesuffix(".py") for below in ORDER[ORDER.index(name) :]}


def test_the_check_sees_imports():
    assert {"recordings", "output"} <= imported_by("results")
