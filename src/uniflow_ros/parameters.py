"""The settings as ROS parameters."""

import math
import re
from collections.abc import Callable, Mapping

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.common.settings import TUNABLE
from uniflow_ros.settings import NodeSettings

_FILE_REMEDIES = (
    ("Error opening", "check its path"),
    ("same type", "write every number of that list with a decimal point"),
    ("No value", 'give that parameter a value, "" for empty text'),
)
_LAYOUT_REMEDY = "lay it out as config/flow.yaml is, under `/**:` and `ros__parameters:`, and indented with spaces"


def explain_arguments(error: RuntimeError) -> str:
    """Turn rcl's refusal of the command line, or of a parameter file on it, into one line."""
    cause = re.sub(r", at \S+:\d+", "", str(error))  # Where in rcl's own source.
    if match := re.search(r"params file: '--params-file (.*)'\. Error: (.*)", cause, re.DOTALL):
        remedy = next((each for sign, each in _FILE_REMEDIES if sign in match[2]), _LAYOUT_REMEDY)
        return f"the parameter file {match[1]} cannot be read ({brief(match[2])}): {remedy}"
    if re.search(r"(?i)\blog(ging)?\b.*(directory|file)", cause):
        return f"ROS cannot write its log ({brief(cause)}): set ROS_LOG_DIR to a folder that it can write"
    return f"ROS refuses its arguments or settings ({brief(cause)}): check --ros-args and the ROS_ variables"


def declare_settings(node: Node, given: Mapping[str, Parameter]) -> NodeSettings:
    """Check the values that the node was given, and declare a parameter for each setting."""
    settings = NodeSettings.checked(**{name: given[name].value for name in NodeSettings.model_fields if name in given})
    for name, field in NodeSettings.model_fields.items():
        node.declare_parameter(name, getattr(settings, name), _descriptor(name, field), ignore_override=True)
    return settings


def follow_changes(node: Node, settings: NodeSettings, retune: Callable[[NodeSettings], None]) -> None:
    """Pass on each change of a tunable parameter, or refuse it with the reason."""

    def on_set(parameters: list[Parameter]) -> SetParametersResult:
        nonlocal settings
        changes = {each.name: each.value for each in parameters if each.name in TUNABLE}
        try:
            settings = NodeSettings.checked(**settings.model_dump() | changes)
        except UniflowError as error:
            return SetParametersResult(successful=False, reason=str(error))
        retune(settings)
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)


def misspelt_parameters(node: Node, given: Mapping[str, Parameter]) -> list[str]:
    """Describe each parameter that was given to the node but is not one of its own. rclpy ignores them silently."""
    lines = []
    for name in given:
        if not node.has_parameter(name) and not name.startswith("qos_overrides."):
            try:
                NodeSettings.checked(**{name: None})
            except UniflowError as error:
                lines.append(f"the parameter {error}")
    return lines


def _descriptor(name: str, field: FieldInfo) -> ParameterDescriptor:
    """It is dynamically typed, so that `1` serves for `1.0`."""
    descriptor = ParameterDescriptor(description=field.description, read_only=name not in TUNABLE, dynamic_typing=True)
    bounds = {
        kind: getattr(each, kind) for each in field.metadata for kind in ("ge", "gt", "le") if hasattr(each, kind)
    }
    if bounds:
        low, high = bounds.get("ge", bounds.get("gt")), bounds.get("le", math.inf)
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]  # type: ignore[arg-type]
    return descriptor
