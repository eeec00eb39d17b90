"""The commands that open the training guide, from `simulate` to the node."""

import re
import shlex

import numpy as np

from helpers import ROOT, call, read_bag, velocities_of
from uniflow_train.simulation import generate

# The last value of an option counts.
SMALLER = {"simulate": ("--scenes", 1, "--sweeps", 3), "train": ("steps=2",)}


def test_the_first_commands_give_weights_that_the_node_runs(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(generate, "in_workers", lambda work, items, _: (work(item) for item in items))  # Quicker.
    (tmp_path / "config").symlink_to(ROOT / "config")
    guide = (ROOT / "docs/guides/training.md").read_text().replace("$PWD", shlex.quote(str(tmp_path)))
    offline, live = re.findall(r"```bash\n(.*?)```", guide, re.DOTALL)[:2]
    printed = {}
    for program, verb, *arguments in map(shlex.split, offline.splitlines()):
        result = call(verb, *arguments, *SMALLER.get(verb, ()))
        assert (program, result.exit_code) == ("uniflow_train", 0), result.output
        printed[verb] = result.stdout
    assert list(printed) == ["simulate", "train", "evaluate", "export-bag"]
    assert "moving error" in printed["evaluate"]

    node, player = (shlex.split(line, comments=True) for line in live.splitlines())
    assert node[:5] == ["ros2", "run", "uniflow_ros", "flow_node", "--ros-args"]
    assert player[:3] == ["ros2", "bag", "play"]
    session = start(*node[5:], "-p", "input_reliability:=reliable", "-p", "tf_timeout_s:=10")
    results = session.received["/flow/points"]
    for topic, _, raw, _ in read_bag(tmp_path / player[3]):
        expected = len(results) + (topic == "/points")
        session.publish(topic, raw)
        session.wait_for("/flow/points", expected)
    assert session.diagnostics()["model"] == str(tmp_path / "runs/quick/best.safetensors")
    assert np.isfinite(velocities_of(results[-1])).mean() > 0.5
