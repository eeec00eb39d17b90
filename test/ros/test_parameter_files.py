"""A parameter file that misses the node is never passed over in silence, and one for several nodes is accepted."""

import pytest

from helpers import ROOT
from uniflow_core import UniflowError
from uniflow_ros.parameter_files import check_parameter_files


def section(heading, parameters="ego_motion: none"):
    return f"{heading}:\n  ros__parameters: {{{parameters}}}\n"


SLAM = section("slam_toolbox", "odom_frame: odom, base_frame: base_link")
CAMERA = section("camera", "device: /dev/video0, width: 640, height: 480")
CLOCK = section("/**", "use_sim_time: true")
NESTED = "robot:\n  flow_node:\n    ros__parameters: {ego_motion: none}\n"


@pytest.fixture
def check(tmp_path):
    def check(text, node_name="/flow_node"):
        (tmp_path / "mine.yaml").write_text(text)
        files = ["--params-file", str(ROOT / "config/flow.yaml"), "--params-file", str(tmp_path / "mine.yaml")]
        return check_parameter_files(["--ros-args", *files], node_name)

    return check


@pytest.mark.parametrize(
    ("text", "node_name", "missed"),
    [
        (section("uniflow_ros"), "/flow_node", "/uniflow_ros"),
        (section("flow", "ego_motion: none, deskew: false, rang_m: 30"), "/flow_node", "/flow"),
        (section("flow_node"), "/robot/flow_node", "/flow_node"),
        (NESTED, "/flow_node", "/robot/flow_node"),
        (CLOCK + SLAM + section("uniflow_ros") + CAMERA, "/flow_node", "/uniflow_ros"),
    ],
)
def test_settings_under_another_name_are_refused(check, text, node_name, missed):
    with pytest.raises(UniflowError, match=rf"mine\.yaml has settings for {missed}, but .*`{node_name}:`"):
        check(text, node_name)


@pytest.mark.parametrize(
    "text",
    [
        SLAM + section("/front/flow_node") + CAMERA,
        section("/rear/flow_node") + section("/front/flow_node", "base_frame: front"),
        section("/**") + SLAM,
        CLOCK + SLAM + CAMERA,
    ],
)
def test_a_file_for_several_nodes_is_accepted(check, text):
    assert check(text, "/front/flow_node") == []


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (SLAM + CAMERA, "has no section for this node"),
        (section("uniflow_ros", "base_frame: base"), "has no section for this node"),
        (section("/**", "range_m: 30") + section("/rear/flow_node"), "has settings for /rear/flow_node"),
    ],
)
def test_a_file_that_may_be_meant_as_it_is_gets_a_warning(check, text, warning):
    (line,) = check(text)
    assert f"mine.yaml {warning}" in line


@pytest.mark.parametrize("namespace", ["/", "/robot", "/fleet/robot"])
@pytest.mark.parametrize(
    "text", [NESTED, *map(section, ["flow_node", "/**", "/*", "/**/flow_node", "/*/flow_node", "/robot/**", "robot"])]
)
def test_it_refuses_just_the_files_that_ros_passes_over(ros, check, tmp_path, text, namespace):
    import rclpy

    try:
        is_accepted = check(text, f"{namespace.rstrip('/')}/flow_node") == []
    except UniflowError:
        is_accepted = False
    rclpy.init(args=["--ros-args", "--params-file", str(tmp_path / "mine.yaml")])
    try:
        node = rclpy.create_node("flow_node", namespace=namespace)
        assert is_accepted == (node.declare_parameter("ego_motion", "auto").value == "none")
        node.destroy_node()
    finally:
        rclpy.shutdown()


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (section("uniflow_ros"), "`/flow_node:`"),
        ("/**:\n  ego_motion: none\n", "`ros__parameters:`"),
        ("flow_node:\n  ros_parameters:\n    cloud_topics: [/left]\n", "`ros__parameters:`"),
        ("ros__parameters:\n  ego_motion: none\n", "`ros__parameters:`"),
    ],
)
def test_the_node_ends_with_one_line(install, tmp_path, text, remedy):
    from live import PATIENCE_S, start_node

    (tmp_path / "mine.yaml").write_text(text)
    assert start_node(install, tmp_path / "log", "--params-file", tmp_path / "mine.yaml").wait(PATIENCE_S) == 1
    log = (tmp_path / "log").read_text()
    assert "mine.yaml" in log.splitlines()[-1]
    assert remedy in log.splitlines()[-1]
    assert "Traceback" not in log
