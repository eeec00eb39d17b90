"""The launch file, against mocks: PyPI has no `launch`."""

import os
import runpy
import sys
from unittest import mock

import pytest

from helpers import ROOT

MODULES = ("ament_index_python.packages", "launch", "launch.actions", "launch.conditions", "launch.substitutions")


def launched_node(environment, **arguments):
    """Return the options that the flow node's action gets."""
    modules = {name: mock.MagicMock() for name in (*MODULES, "launch_ros.actions")}
    modules["ament_index_python.packages"].get_package_share_directory.return_value = ROOT
    modules["launch.substitutions"].LaunchConfiguration = lambda name: mock.Mock(
        perform=lambda _: arguments.get(name, "")
    )
    with mock.patch.dict(sys.modules, modules), mock.patch.dict(os.environ, environment, clear=True):
        runpy.run_path(str(ROOT / "launch/flow.launch.py"))["processes"](None)
    node, _ = modules["launch_ros.actions"].Node.call_args_list
    return node.kwargs


@pytest.mark.parametrize(
    ("environment", "variables"),
    [
        ({"ROS_DISTRO": "humble"}, ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "jazzy"}, ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "kilted"}, ["FASTDDS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "rolling"}, ["FASTDDS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "kilted", "FASTRTPS_DEFAULT_PROFILES_FILE": "own.xml"}, []),
    ],
)
def test_each_release_gets_the_variable_that_it_reads(environment, variables):
    assert launched_node(environment)["additional_env"] == dict.fromkeys(variables, str(ROOT / "config/fastdds.xml"))


def test_a_parameter_file_is_found_in_the_home_or_refused(tmp_path):
    environment = {"HOME": str(tmp_path)}
    with pytest.raises(FileNotFoundError, match=r"mine\.yaml does not exist: check params_file"):
        launched_node(environment, params_file="~/mine.yaml")
    (tmp_path / "mine.yaml").touch()
    assert launched_node(environment, params_file="~/mine.yaml")["parameters"] == [str(tmp_path / "mine.yaml")]


def test_the_node_ends_the_launch_only_with_a_bag(tmp_path):
    assert launched_node({}, bag=str(tmp_path))["on_exit"]
    assert launched_node({})["on_exit"] is None  # The real launch fails on an empty list.


def test_scans_are_read_only_if_asked_for():
    assert launched_node({}, scan="/front,/rear")["parameters"][-1] == {"scan_topics": "/front,/rear"}
    assert len(launched_node({})["parameters"]) == 1
