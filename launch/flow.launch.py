"""Start the flow node, and perhaps a bag and RViz: ros2 launch uniflow_ros flow.launch.py points:=/my_lidar/points"""

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

CONFIG = Path(get_package_share_directory("uniflow_ros")) / "config"
OLD_PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"
NEW_PROFILE = "FASTDDS_DEFAULT_PROFILES_FILE"
# Up to Jazzy only the old variable is read. From Kilted on it is deprecated.
PROFILE = OLD_PROFILE if os.environ.get("ROS_DISTRO", "jazzy") in ("humble", "iron", "jazzy") else NEW_PROFILE
VIEWED = ("points", "moving", "markers", "odometry", "predicted_occupancy")
ARGUMENTS = (
    ("points", "points", "The LiDAR's PointCloud2 topic."),
    ("scan", "", "A planar scanner's LaserScan topic, or several with commas, to read in place of points."),
    ("tf", "/tf", "The transforms' topic. The static ones' has `_static` after it."),
    ("params_file", str(CONFIG / "flow.yaml"), "The node's parameters."),
    ("namespace", "", "The node's namespace."),
    ("use_sim_time", "", "Follow /clock: true or false. A bag implies it. Empty: as the parameter file says."),
    ("bag", "", "A rosbag2 to play in a loop."),
    ("rviz", "false", "Open RViz on the result."),
)


def generate_launch_description() -> LaunchDescription:
    declared = [DeclareLaunchArgument(name, default_value=value, description=text) for name, value, text in ARGUMENTS]
    return LaunchDescription([*declared, OpaqueFunction(function=processes)])


def processes(context: LaunchContext) -> list[Action]:
    given = {name: LaunchConfiguration(name).perform(context) for name, _, _ in ARGUMENTS}
    bag = Path(given["bag"]).expanduser() if given["bag"] else None
    if bag and not bag.exists():
        raise FileNotFoundError(f"the bag {bag} does not exist: check bag:=")
    params_file = Path(given["params_file"] or CONFIG / "flow.yaml").expanduser()
    if not params_file.is_file():  # launch_ros would start the node without it.
        raise FileNotFoundError(f"the parameter file {params_file} does not exist: check params_file:=")
    # The profile makes room for large clouds, but must not undo the user's own network settings.
    has_own_transport = (
        any(name in os.environ for name in (OLD_PROFILE, NEW_PROFILE, "FASTDDS_BUILTIN_TRANSPORTS"))
        or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    )
    shared = {"additional_env": {} if has_own_transport else {PROFILE: str(CONFIG / "fastdds.xml")}, "output": "screen"}
    # On the bag's clock, RViz starts afresh at each loop. On any other it would refuse the repeated transforms.
    use_sim_time = True if bag else given["use_sim_time"] and LaunchConfiguration("use_sim_time")
    parameters = [str(params_file), *([{"use_sim_time": use_sim_time}] if use_sim_time else [])]
    transforms = [("/tf", given["tf"]), ("/tf_static", f"{given['tf']}_static")]
    node = Node(
        package="uniflow_ros",
        executable="flow_node",
        name="flow_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=[*parameters, *([{"scan_topics": given["scan"]}] if given["scan"] else [])],
        remappings=[("points", given["points"]), *transforms],
        on_exit=Shutdown() if bag else None,  # Or the bag would loop for ever, with no node to hear it.
        **shared,
    )
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=LaunchConfiguration("namespace"),
        arguments=["-d", str(CONFIG / "flow.rviz")],
        parameters=parameters,  # For the clock.
        remappings=[*((f"/flow/{name}", f"flow/{name}") for name in VIEWED), *transforms],
        condition=IfCondition(given["rviz"]),
        output="screen",  # It sends no clouds, so it leaves the shared memory to those that do.
    )
    if not bag:
        return [node, rviz]
    # It loops, so nothing is lost while the node loads its model.
    return [node, rviz, ExecuteProcess(cmd=["ros2", "bag", "play", str(bag.absolute()), "--loop", "--clock"], **shared)]
