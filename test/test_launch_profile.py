"""Which variable the launch file names Fast DDS's profile in. PyPI has no `launch`, so its classes are stand-ins."""

import os
import runpy
import sys
from unittest import mock

import pytest

from helpers import ROOT

MODULES = ("ament_index_python.packages", "launch", "launch.actions", "launch.conditions", "launch.substitutions")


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
    modules = {name: mock.MagicMock() for name in (*MODULES, "launch_ros.actions")}
    modules["ament_index_python.packages"].get_package_share_directory.return_value = ROOT
    modules["launch.substitutions"].LaunchConfiguration().perform.return_value = ""
    with mock.patch.dict(sys.modules, modules), mock.patch.dict(os.environ, environment, clear=True):
        runpy.run_path(str(ROOT / "launch/flow.launch.py"))["processes"](None)
    node, _ = modules["launch_ros.actions"].Node.call_args_list
    assert node.kwargs["additional_env"] == dict.fromkeys(variables, str(ROOT / "config/fastdds.xml"))
