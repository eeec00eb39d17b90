"""The settings as ROS parameters."""

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from uniflow_core.errors import UniflowError
from uniflow_ros.settings import NodeSettings


def declare_settings(node: Node) -> NodeSettings:
    """Declare a read-only parameter for each setting, and return their checked values."""
    values = {}
    for name, field in NodeSettings.model_fields.items():
        # Dynamically typed, so that `1` serves for `1.0` and the settings give the only verdict.
        descriptor = ParameterDescriptor(description=field.description, read_only=True, dynamic_typing=True)
        values[name] = node.declare_parameter(name, field.default, descriptor).value
    return NodeSettings.checked(**values)


def misspelt_parameters(node: Node) -> list[str]:
    """Describe each parameter that was given to the node but is not one of its own."""
    lines = []
    for name in node._parameter_overrides:  # rclpy has no public list, and ignores them silently.
        if not node.has_parameter(name) and not name.startswith("qos_overrides."):
            try:
                NodeSettings.checked(**{name: None})
            except UniflowError as error:
                lines.append(f"the parameter {error}")
    return lines
