"""Publishers and subscriptions whose QoS the `qos_overrides` parameters can change."""

from collections.abc import Callable, Iterable
from typing import Any

from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription

from uniflow_core.common.errors import UniflowError, brief

_POLICIES = ("reliability", "durability", "history", "depth")
_OVERRIDABLE = QoSOverridingOptions([QoSPolicyKind[name.upper()] for name in _POLICIES])
_VALUES = "reliable or best_effort, volatile or transient_local, keep_last or keep_all, and a whole depth above 0"


def advertise(node: Node, kind: type, topic: str, depth: int = 5, **defaults: Any) -> Publisher:
    """Return a publisher. By default it is reliable, which suits subscribers of either kind."""
    return _create(node, node.create_publisher, kind, topic, QoSProfile(depth=depth, **defaults))


def subscribe(node: Node, kind: type, topic: str, callback: Callable[[Any], None], **defaults: Any) -> Subscription:
    """Return a subscription, given its default policies."""
    return _create(node, node.create_subscription, kind, topic, callback, QoSProfile(**defaults))


def is_wanted(publisher: Publisher) -> bool:
    """Say whether a message would reach anyone, now or, if it is latched, later."""
    return publisher.get_subscription_count() or publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL


def unused_overrides(node: Node, given: Iterable[str]) -> list[str]:
    """Describe each override that fits none of the node's topics or policies. rclpy ignores them silently."""
    return [
        f"the parameter {name} has no effect: write qos_overrides.TOPIC.publisher.POLICY or "
        f"qos_overrides.TOPIC.subscription.POLICY, with the topic's full name after remapping, and one of "
        f"{', '.join(_POLICIES)}"
        for name in given
        if name.startswith("qos_overrides.") and not node.has_parameter(name)
    ]


def _create(node: Node, create: Callable[..., Any], kind: type, topic: str, *arguments: Any) -> Any:
    try:
        return create(kind, topic, *arguments, qos_overriding_options=_OVERRIDABLE)
    except Exception as error:  # rclpy has another for each way in which a value can be wrong.
        name = node.resolve_topic_name(topic)
        raise UniflowError(f"ROS refuses {name} ({brief(error)}): in its qos_overrides, give {_VALUES}") from None
