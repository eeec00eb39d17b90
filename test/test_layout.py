"""Imports run one way, and no module reaches into another."""

import ast

import pytest

from helpers import ROOT

SOURCE = ROOT / "src"
CORE_LAYERS = (
    *("stream", "pipeline", "health", "prediction", "tracking", "models"),
    *("ego_motion", "preprocess", "io", "ops", "common"),
)
"""A package imports only those after it."""
_PUBLIC = {"_replace", "_asdict", "_fields", "_make", "_exit"}  # The standard library documents these.


def imports(text):
    """Return the full name of everything that some code imports, wherever it does so."""
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def imported_by(folder, *packages):
    """Return what a folder's modules import from some packages."""
    paths = list((SOURCE / folder).rglob("*.py"))
    assert paths
    prefixes = tuple(f"{package}." for package in packages)
    return [
        (path.name, name) for path in paths for name in imports(path.read_text()) if f"{name}.".startswith(prefixes)
    ]


def private_reads(text):
    """Return the private names that some code uses, but does not define."""
    nodes = list(ast.walk(ast.parse(text)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    used = {node.attr for node in attributes} | {name.rpartition(".")[2] for name in imports(text)}
    return {name for name in used - defined - _PUBLIC if name[0] == "_" and name[-2:] != "__"}


def test_the_cores_top_level_holds_only_its_layers():
    names = {path.name for path in (SOURCE / "uniflow_core").iterdir()} - {"__pycache__"}
    assert names == {"__init__.py", "py.typed", *CORE_LAYERS}


@pytest.mark.parametrize("layer", CORE_LAYERS[1:])
def test_a_layer_imports_none_above_it(layer):
    above = [f"uniflow_core.{name}" for name in CORE_LAYERS[: CORE_LAYERS.index(layer)]]
    assert not imported_by(f"uniflow_core/{layer}", *above, "uniflow_core.FlowEstimator")


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("uniflow_core", ("uniflow_ros", "uniflow_train", "rclpy")),
        ("uniflow_ros", ("uniflow_train",)),
        ("uniflow_train", ("uniflow_ros", "rclpy")),
    ],
)
def test_siblings_keep_apart(folder, forbidden):
    assert not imported_by(folder, *forbidden)


def test_no_module_reads_anothers_private_name():
    paths = [path for folder in ("src", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.py")]
    assert not {path.name: names for path in paths if (names := private_reads(path.read_text()))}


def test_the_checks_notice_what_they_look_for():
    assert imported_by("uniflow_core/pipeline", "uniflow_core.models")
    assert private_reads("from a import _b\nself._own = estimator._framer") == {"_b", "_framer"}
