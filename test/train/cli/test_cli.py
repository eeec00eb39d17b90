"""The command line."""

import numpy as np
import pytest
from PIL import Image

from helpers import call, clouds_in, points_of, run
from uniflow_core.models.weights import DEFAULT_WEIGHTS


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    result = run("demo", cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    return folder / "demo"


def coloured_pixels(path):
    """Count saturated pixels above the colour key."""
    with Image.open(path) as image:
        rgb = np.asarray(image.convert("RGB"))[:600].astype(int)
    return (rgb.max(axis=2) - rgb.min(axis=2) > 100).sum()


def test_demo_writes_bags_and_pictures_of_movers(demo):
    assert len(clouds_in(demo / "flow")) == len(clouds_in(demo / "drive", "/points")) == 20
    assert coloured_pixels(demo / "flow.png") > 1000
    with Image.open(demo / "flow.gif") as animation:
        assert (animation.n_frames, animation.info["duration"]) == (19, 100)


def test_view_draws_no_movers_in_the_first_sweep(demo, tmp_path):
    assert call("view", demo / "flow", "--sweep", 0, "-o", tmp_path / "first.PNG").exit_code == 0
    assert coloured_pixels(tmp_path / "first.PNG") == 0


def test_predict_takes_the_settings_as_options(demo, tmp_path):
    options = ("--topic", "points", "--device", "CPU", "--backend", "torch", "--moving-speed-m-s", 3)
    assert "20 clouds" in run("predict", demo / "drive", "-o", tmp_path / "out", *options).stdout
    points = points_of(clouds_in(tmp_path / "out")[-1])
    assert ((points["flow_speed"] > 0.5) & (points["flow_speed"] < 3)).any()
    np.testing.assert_array_equal(
        points["flow_state"] == 3, (points["flow_speed"] >= 3) | (points["flow_object_id"] > 0)
    )


def test_simulate_writes_a_store_that_info_and_view_read(tmp_path):
    assert call("simulate", "-o", tmp_path / "store", "--scenes", 2, "--sweeps", 3, "--beams", 32).exit_code == 0
    assert "6, of which 4 labelled" in call("info", tmp_path / "store").stdout
    assert call("view", min(tmp_path.glob("store/*.h5")), "-o", tmp_path / "labels.png").exit_code == 0
    assert coloured_pixels(tmp_path / "labels.png") > 0


def test_info_describes_bags_weights_and_the_installation(demo):
    described = call("info", demo / "flow").stdout
    assert "flow_vx" in described
    assert "odom -> base_link" in described
    assert "parameters" in call("info", DEFAULT_WEIGHTS).stdout
    assert {"python", "torch", "device", "backend"} <= {line.split()[0] for line in run("info").stdout.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("demo", "-o", "."), "--force"),
        (("predict", "absent", "-o", "out"), "does not exist"),
        (("predict", "flow.png", "-o", "out"), "not a bag"),
        (("predict", "drive", "-o", "flow"), "--force"),
        (("predict", "drive", "-o", "flow.png/out"), "check the path"),
        (("predict", "drive", "-o", "out", "--model", "flow.png"), "no weights file"),
        (("predict", "drive", "-o", "out", "--ego-motion", "gps"), "'icp' or 'none'"),
        (("predict", "drive", "-o", "out", "--topic", "/points", "--topic", "points"), "topic once"),
        (("view", "drive", "-o", "out.png"), "predict"),
        (("view", "flow", "-o", "out.png", "--sweep", 20), "20 sweeps"),
        (("view", "flow", "-o", "out.mp4"), ".gif"),
        (("info", "absent"), "does not exist"),
        (("train", "absent.yaml"), "cannot read"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(demo, arguments, cause):
    before = sorted(demo.rglob("*"))
    result = run(*arguments, cwd=demo)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, sorted(demo.rglob("*"))) == (1, before)
    assert cause in line
