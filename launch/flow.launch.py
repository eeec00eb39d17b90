"""Start the flow node: ros2 launch uniflow_ros flow.launch.py points:=/my_lidar/points"""

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"


def generate_launch_description() -> LaunchDescription:
    config = Path(get_package_share_directory("uniflow_ros")) / "config"
    arguments = (
        ("points", "points", "The LiDAR's PointCloud2 topic."),
        ("tf", "/tf", "The transforms' topic. The static ones' has `_static` after it."),
        ("params_file", str(config / "flow.yaml"), "The node's parameters."),
        ("namespace", "", "The node's namespace."),
        ("use_sim_time", "false", "Follow /clock."),
    )
    # The profile makes room for large clouds, but must not undo the user's own network settings.
    has_own_transport = (
        any(name in os.environ for name in (PROFILE, "FASTDDS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS"))
        or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    )
    node = Node(
        package="uniflow_ros",
        executable="flow_node",
        name="flow_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=[LaunchConfiguration("params_file"), {"use_sim_time": LaunchConfiguration("use_sim_time")}],
        remappings=[
            ("points", LaunchConfiguration("points")),
            ("/tf", LaunchConfiguration("tf")),
            ("/tf_static", [LaunchConfiguration("tf"), "_static"]),
        ],
        additional_env={} if has_own_transport else {PROFILE: str(config / "fastdds.xml")},
        output="screen",
    )
    declared = [DeclareLaunchArgument(name, default_value=value, description=text) for name, value, text in arguments]
    return LaunchDescription([*declared, node])
