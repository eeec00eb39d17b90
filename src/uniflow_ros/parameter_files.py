"""Parameter files that miss the node. ROS passes over a section for any other name without a word."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import yaml

from uniflow_core.common.errors import UniflowError
from uniflow_ros.settings import NodeSettings

_COMMON = {"use_sim_time", "qos_overrides", "odom_frame", "base_frame", "publish_tf"}
"""Many other nodes have these too, so they do not show whom a section is for."""


class _Section(NamedTuple):
    heading: str
    """The full name of the node that it is for, perhaps with wildcards."""
    names: set[str]

    def applies_to(self, node_name: str) -> bool:
        pattern = re.escape(self.heading).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
        return bool(re.fullmatch(pattern, node_name))

    def is_for_a_flow_node(self) -> bool:
        telling = self.names - _COMMON
        return len(telling & NodeSettings.model_fields.keys()) > len(telling) / 2


def check_parameter_files(arguments: Sequence[str], node_name: str) -> list[str]:
    """Refuse a file whose flow settings all miss the node with this full name. Return warnings for doubtful files.

    A file may configure other nodes as well, and other flow nodes among them.
    """
    paths = [Path(value) for option, value in pairwise(arguments) if option == "--params-file"]
    return [line for path in paths if path.is_file() and (line := _check(path, node_name))]


def _check(path: Path, node_name: str) -> str:
    try:
        sections = [each for tree in yaml.compose_all(path.read_bytes()) for each in _sections(tree, "")]
    except yaml.YAMLError:  # ROS has accepted it, with a parser that allows more tabs.
        return ""
    own = [each for each in sections if each.applies_to(node_name)]
    if any(each.heading != "/**" for each in own):
        return ""
    remedy = f"head this node's section with `{node_name}:` or `/**:`"
    if missed := [each.heading for each in sections if each not in own and each.is_for_a_flow_node()]:
        line = f"the parameter file {path} has settings for {', '.join(missed)}, but this node is {node_name}: {remedy}"
        if not any(each.is_for_a_flow_node() for each in own):
            raise UniflowError(line)
        return line
    return "" if own else f"the parameter file {path} has no section for this node, so it has no effect: {remedy}"


def _sections(tree: yaml.Node, heading: str) -> Iterator[_Section]:
    """A namespace may be a key of its own, above the node's name."""
    for key, value in tree.value if isinstance(tree, yaml.MappingNode) else ():
        if key.value != "ros__parameters":
            yield from _sections(value, f"{heading}/{key.value.strip('/')}".rstrip("/"))
        elif isinstance(value, yaml.MappingNode):
            yield _Section(heading, {name.value.partition(".")[0] for name, _ in value.value})
