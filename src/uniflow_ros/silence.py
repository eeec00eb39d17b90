"""Why a topic is silent, from the ROS graph."""

from rclpy.node import Node

_CLOUD = "sensor_msgs/msg/PointCloud2"
_SCAN = "sensor_msgs/msg/LaserScan"


def explain_silence(node: Node, topic: str, is_reliable: bool, is_scan: bool = False) -> str:
    """Name the resolved topic, what its publishers offer, the likeliest remedy, and the cloud topics that exist."""
    wanted, noun, setting = (_SCAN, "scan", "scan_topics") if is_scan else (_CLOUD, "cloud", "cloud_topics")
    own = {each.topic_name for each in (*node.publishers, *node.subscriptions)}
    clouds = [name for name, kinds in node.get_topic_names_and_types() if wanted in kinds and name not in own]
    others = f"(other {noun} topics: {', '.join(filter(node.count_publishers, clouds)) or 'none'})"
    publishers = node.get_publishers_info_by_topic(topic)
    if not publishers:
        name = "scan" if is_scan else "points"
        return f"nothing publishes {topic}: start the driver, or remap `{name}` or set {setting} {others}"
    qualities = ((each.topic_type, each.qos_profile) for each in publishers)
    offers = sorted({(kind, qos.reliability.name.lower(), qos.durability.name.lower()) for kind, qos in qualities})
    reliabilities = [reliability for kind, reliability, _ in offers if kind == wanted]
    if not reliabilities and is_scan:
        remedy = "name a LaserScan topic, or read a PointCloud2 with points:="
    elif not reliabilities:
        remedy = "have the driver send PointCloud2, which for Livox is xfer_format 0, or read a LaserScan with scan:="
    elif is_reliable and "reliable" not in reliabilities:
        remedy = "set input_reliability to best_effort"
    elif not is_reliable and "reliable" in reliabilities:
        remedy = "if the driver is sending, its clouds are lost on the way, so set input_reliability to reliable"
    else:
        remedy = "check that the driver is sending, and see Large clouds in docs/guides/troubleshooting.md"
    listed = ", ".join(f"{kind} ({reliability}, {durability})" for kind, reliability, durability in offers)
    return f"no {noun}s arrive on {topic}, whose publishers offer {listed}: {remedy} {others}"
