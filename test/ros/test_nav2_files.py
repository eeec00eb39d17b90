"""The shipped Nav2 parameters agree with the node, and keep Nav2's safety independent of it."""

import pytest
import yaml

from helpers import ROOT
from uniflow_core.common.settings import Settings
from uniflow_core.io.results import OCCUPANCY_TOPIC


def parameters(distro, node):
    section = yaml.safe_load((ROOT / f"config/nav2/{distro}.yaml").read_text())[node]
    return section.get(node, section)["ros__parameters"]


def marking_topics(costmap):
    layer = costmap["obstacle_layer"]
    return [layer[name]["topic"] for name in layer["observation_sources"].split() if layer[name]["marking"]]


@pytest.mark.parametrize("distro", ["humble", "jazzy"])
def test_what_prevents_collisions_reads_the_driver_and_the_map_reads_the_node(distro):
    monitor = parameters(distro, "collision_monitor")
    assert [monitor[name]["topic"] for name in monitor["observation_sources"]] == ["/scan"]
    assert marking_topics(parameters(distro, "local_costmap")) == ["/scan"]
    assert marking_topics(parameters(distro, "global_costmap")) == ["/flow/static_obstacles"]
    assert {parameters(distro, node)["scan_topic"] for node in ("amcl", "slam_toolbox")} == {"/flow/static_scan"}


@pytest.mark.parametrize("distro", ["humble", "jazzy"])
def test_the_predicted_layer_fits_the_nodes_defaults(distro):
    costmap, settings = parameters(distro, "local_costmap"), Settings()
    assert costmap["predicted_layer"]["map_topic"] == f"/{OCCUPANCY_TOPIC}"
    assert (costmap["use_maximum"], costmap["trinary_costmap"]) == (True, False)
    assert (costmap["global_frame"], costmap["robot_radius"]) == (settings.odom_frame, settings.robot_radius_m)
    assert parameters(distro, "controller_server")["FollowPath"]["vx_max"] == settings.robot_speed_m_s


def test_humble_has_the_tuning_that_was_measured_for_jazzy():
    humble, jazzy = (parameters(distro, "controller_server")["FollowPath"] for distro in ("humble", "jazzy"))
    assert humble == {name: value for name, value in jazzy.items() if name not in ("ax_max", "ax_min", "az_max")}
    assert parameters("humble", "local_costmap") == parameters("jazzy", "local_costmap") | {"use_sim_time": False}


def test_both_are_installed_and_ros_can_parse_them(install):
    import rclpy

    for distro in ("humble", "jazzy"):
        path = install / f"uniflow_ros/share/uniflow_ros/config/nav2/{distro}.yaml"
        context = rclpy.Context()
        rclpy.init(args=["--ros-args", "--params-file", str(path)], context=context)
        node = rclpy.create_node("controller_server", context=context)
        assert node.declare_parameter("FollowPath.vx_max", 0.0).value == Settings().robot_speed_m_s
        node.destroy_node()
        context.shutdown()
