"""`label` and `adapt`, on simulated drives whose truth they are not told."""

import json
import signal
import subprocess
import sys
import time
from functools import cache
from unittest import mock

import numpy as np
import pytest

from helpers import ROOT, call, read_scene, residual_flow, tf_message, town_drive
from robots import drive_shots, records, write_bag
from uniflow_core import FlowEstimator
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.models.weights import DEFAULT_WEIGHTS, load_weights, serialise
from uniflow_core.ops.se3 import make_pose
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.labelling import label, survey
from uniflow_train.labelling.playback import Playback
from uniflow_train.recordings.recording import Reading, Transforms
from uniflow_train.simulation import generate
from uniflow_train.stores import filling
from uniflow_train.stores.categories import groups_of
from uniflow_train.training.adapting import adapt, selection
from uniflow_train.training.adapting.comparison import Change, Comparison, Figures
from uniflow_train.training.task import Task


@cache
def town():
    return drive_shots(town_drive(33))


@pytest.fixture(autouse=True)
def _in_this_process():
    def here(function, items, _):
        return (function(item) for item in items)

    with mock.patch.object(filling, "in_workers", here), mock.patch.object(generate, "in_workers", here):
        yield


def bag_of(folder, shots, name="bag", **options):
    return write_bag(folder / name, records(shots, **options))


def contents(store):
    return {path.name: path.read_bytes() for path in sorted(store.iterdir())}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Through real workers."""
    folder = tmp_path_factory.mktemp("labelled")
    result = call("label", bag_of(folder, town()[0][:12]), "-o", folder / "store")
    assert "1 scene" in result.stdout
    return folder / "store"


def test_the_labels_are_near_the_truth(labelled):
    (path,), drive = labelled.glob("*.h5"), town_drive(33)
    _, sweeps = read_scene(path)
    assert ["flow" in sweep for sweep in sweeps] == [True] * 11 + [False]
    for index, sweep in enumerate(sweeps[:-1]):
        source, mount = drive.sweep(index), drive.rig[0].base_from_lidar
        kept = np.linalg.norm(source.xyz - mount[:3, 3], axis=1) >= 0.5
        in_world = [
            xyz @ pose[:3, :3].T + pose[:3, 3]
            for xyz, pose in ((sweep["lidar"], sweep["pose"]), (source.xyz[kept], source.world_from_frame))
        ]
        assert abs(in_world[0] - in_world[1]).max() < 0.1
        assert abs(np.median(sweep["lidar"][sweep["ground_mask"], 2])) < 0.1
        truth_m = residual_flow(
            {"lidar": source.xyz, "flow": source.labels.total_flow_m, "ego_motion": drive_step(drive, index)}
        )[kept]
        length_m, error_m = np.linalg.norm(truth_m, axis=1), np.linalg.norm(residual_flow(sweep) - truth_m, axis=1)
        scored = sweep["flow_is_valid"] & ~sweep["ground_mask"] & (np.hypot(*sweep["lidar"][:, :2].T) < 35)
        moves = scored & (length_m > 0.05)
        assert (
            moves.sum()
            > 0.9 * (~sweep["ground_mask"] & (np.hypot(*sweep["lidar"][:, :2].T) < 35) & (length_m > 0.05)).sum()
        )
        assert error_m[moves].sum() < 0.06 * length_m[moves].sum()
        assert (error_m[scored & (length_m < 0.01)] > 0.05).mean() < 0.005
        assert (groups_of(sweep["flow_category_indices"]) == groups_of(source.labels.category[kept]))[
            moves
        ].mean() > 0.7


def drive_step(drive, index):
    this, following = drive.ego_poses(np.array([index, index + 1]) * drive.interval_s)
    return np.linalg.inv(following) @ this


def test_info_and_evaluate_say_which_weights_labelled_it(labelled):
    by = read_scene(min(labelled.glob("*.h5")))[0]["labelled_by"]
    assert by.startswith("default.safetensors (sha256 ")
    for arguments in (("info", labelled), ("evaluate", labelled, "--model", "ego-motion")):
        said = " ".join(call(*arguments).stdout.split())
        assert "model-labelled" in said
        assert by in said


@pytest.mark.parametrize("config", ["quick_start", "student"])
def test_any_network_trains_on_it_mixed_with_another_store(labelled, tmp_path, config):
    call("simulate", "-o", tmp_path / "simulated", "--scenes", 1, "--beams", 16, "--sweeps", 3)
    stores = f"stores=[{labelled}, {tmp_path / 'simulated'}]"
    settings = (stores, "validation_stores=[]", f"output={tmp_path / 'run'}", "steps=3")
    result = call("train", ROOT / f"config/{config}.yaml", *settings)
    assert "11 labelled sweeps" in result.stdout
    assert load_weights(tmp_path / "run/model.safetensors").training["step"] == 3


def test_shards_and_a_resumed_run_give_the_same_store(tmp_path):
    bag = bag_of(tmp_path, town()[0][:13])
    with mock.patch.multiple(survey, SEGMENT_S=0.4, MARGIN_S=0.2):
        assert "3 scenes" in call("label", bag, "-o", tmp_path / "whole", "--workers", 1).stdout
        assert "2 scenes" in call("label", bag, "-o", tmp_path / "parts", "--shard", "0/2", "--workers", 1).stdout
        assert "1 scene into" in (said := call("label", bag, "-o", tmp_path / "parts").stdout)
    assert "2 had been labelled before" in said
    assert contents(tmp_path / "whole") == contents(tmp_path / "parts")
    with_flow = [
        sweep["key"]
        for path in sorted((tmp_path / "whole").glob("*.h5"))
        for sweep in read_scene(path)[1]
        if "flow" in sweep
    ]
    assert with_flow == [shot.stamp_ns for shot in town()[0][:12]]


def test_other_weights_need_force_and_a_break_starts_a_scene(tmp_path):
    bag, store, other = (
        bag_of(tmp_path, town()[0][:3] + town()[0][12:15]),
        tmp_path / "store",
        tmp_path / "other.safetensors",
    )
    other.write_bytes(serialise(load_weights().network, {}))
    call("label", bag, bag, "-o", store)
    assert [len(read_scene(path)[1]) for path in store.glob("*.h5")] == [3, 3]
    before = contents(store)
    for options in (("--model", other), ("--no-deskew",)):
        with pytest.raises(UniflowError, match="pass --force to label it again"):
            call("label", bag, "-o", store, *options)
    assert contents(store) == before
    call("label", bag, "-o", store, "--model", other, "--force")
    assert [read_scene(path)[0]["labelled_by"][:5] for path in store.glob("*.h5")] == ["other"] * 2


def test_a_whole_copy_replaces_the_scenes_of_one_that_was_cut_off(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    cut, whole, store = bag_of(tmp_path / "a", town()[0][:3]), bag_of(tmp_path / "b", town()[0][:5]), tmp_path / "store"
    call("label", cut, "-o", store)
    with pytest.raises(UniflowError, match=r"is of a shorter copy of .* pass --force"):
        call("label", whole, "-o", store)
    call("label", cut, whole, "-o", store, "--force")
    assert [len(read_scene(path)[1]) for path in store.glob("*.h5")] == [5]


def test_force_replaces_a_damaged_scene(tmp_path):
    bag, store = bag_of(tmp_path, town()[0][:3]), tmp_path / "store"
    call("label", bag, "-o", store)
    before, (path,) = contents(store), store.glob("*.h5")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UniflowError, match="remove it or pass --force"):
        call("label", bag, "-o", store)
    call("label", bag, "-o", store, "--force")
    assert contents(store) == before


def test_force_keeps_a_scene_that_it_cannot_replace(tmp_path):
    bag, store = bag_of(tmp_path, town()[0][:4]), tmp_path / "store"
    call("label", bag, "-o", store)
    before = contents(store)
    with pytest.raises(UniflowError, match="skipped 1 scene"):
        call("label", bag, "-o", store, "--force", "--ego-motion", "none")
    assert contents(store) == before


def test_a_forced_change_of_settings_keeps_the_old_scenes_and_resumes(tmp_path):
    bag, store = bag_of(tmp_path, town()[0][:9]), tmp_path / "store"
    forced = ("label", bag, "-o", store, "--range-m", 30, "--force")
    with mock.patch.multiple(survey, SEGMENT_S=0.4, MARGIN_S=0.1):
        call("label", bag, "-o", store)
        call(*forced, "--shard", "0/2")
        assert ["range_m" in read_scene(path)[0]["settings"] for path in sorted(store.glob("*.h5"))] == [True, False]
        assert "Wrote 1 scene" in call(*forced).stdout
        assert "Wrote 2 scenes" in call(*forced).stdout


def test_a_stopped_forced_training_keeps_the_old_run_and_resumes(labelled, tmp_path):
    def train(*more):
        return call("train", ROOT / "config/student.yaml", f"stores=[{labelled}]", f"output={tmp_path}", *more).stdout

    def save_and_stop(task, figures):
        save(task, figures)
        raise UniflowError("stopped")

    train("steps=1")
    before, save = {path: path.read_bytes() for path in tmp_path.glob("*.*")}, Task._save
    with mock.patch.object(Task, "_save", save_and_stop), pytest.raises(UniflowError, match="stopped"):
        train("steps=2", "checkpoint_steps=1", "seed=5", "--force")
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.*")} != {}
    assert "Resuming at step 1" in train("steps=2", "seed=5")
    assert load_weights(tmp_path / "model.safetensors").training["step"] == 2
    assert not (tmp_path / "replacement").exists()


def test_force_trains_again_after_a_damaged_checkpoint(labelled, tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "last.ckpt").write_bytes(b"PK")
    arguments = load_weights(), [labelled], run, Reading(Settings())
    with pytest.raises(UniflowError, match=r"damaged.* pass --force"):
        adapt._fine_tune(*arguments, adapt.Options(steps=1))
    assert load_weights(adapt._fine_tune(*arguments, adapt.Options(steps=1, force=True))).training["step"] == 1


def test_a_folder_of_scans_without_poses_is_labelled(tmp_path):
    (folder := tmp_path / "scans 1").mkdir()
    for number, shot in enumerate(town()[0][:4]):
        np.pad(shot.xyz, ((0, 0), (0, 1))).astype("<f4").tofile(folder / f"{number:06d}.bin")
    call("label", folder, "-o", tmp_path / "store")
    (path,) = (tmp_path / "store").glob("scans_1-*.h5")
    first, *_, last = read_scene(path)[1]
    way_m = [
        np.linalg.norm(end[:3, 3] - start[:3, 3])
        for start, end in ((first["pose"], last["pose"]), (town()[0][0].odom_from_base, town()[0][3].odom_from_base))
    ]
    assert way_m[0] == pytest.approx(way_m[1], abs=0.1)


def test_a_folder_at_another_rate_replaces_its_scenes(tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for number, shot in enumerate(town()[0][:3]):
        np.pad(shot.xyz, ((0, 0), (0, 1))).astype("<f4").tofile(folder / f"{number:06d}.bin")
    call("label", folder, "-o", tmp_path / "store")
    with pytest.raises(UniflowError, match="the same clouds with other stamps"):
        call("label", folder, "-o", tmp_path / "store", "--rate", 20)
    call("label", folder, "-o", tmp_path / "store", "--rate", 20, "--force")
    (path,) = (tmp_path / "store").glob("*.h5")
    assert np.diff([sweep["key"] for sweep in read_scene(path)[1]]).tolist() == [50_000_000] * 2


def test_a_segment_gets_the_last_mount_however_old_and_the_others_clouds_while_the_primary_is_out():
    def cloud(sensor, second):
        return ReceivedCloud(Cloud.from_columns(second * 10**9, "", {"x": np.zeros(1, "f4")}), sensor, second * 10**9)

    old, new = (Transforms("/tf_static", time_ns, tf_message("base", "lidar", 0)) for time_ns in (0, 1))
    clouds = [cloud(int(second in (31, 32)), second) for second in range(1, 40)]
    playback = Playback(iter([old, new, *clouds]))
    played = list(playback.play(survey.Segment("", range(28, 33), range(27, 34)), None))
    assert played[0] is new
    assert [playback.number_of(each) for each in played[1:]] == [27, 28, 29, 29, 29, 30, 31, 32, 33]


def test_beams_are_numbered_upwards_and_alike_in_every_sweep(tmp_path):
    items, elevations = [], town_drive(33).rig[0].elevations
    for number, (topic, time_ns, message) in enumerate(records(town()[0][:3])):
        if isinstance(message, Cloud):
            xyz = message.columns(*"xyz")
            beam = abs(np.arcsin(xyz[:, 2] / np.linalg.norm(xyz, axis=1))[:, None] - elevations).argmin(1)
            columns = dict(zip("xyz", xyz.T, strict=True)) | {
                "ring": (31 - beam).astype("u2"),
                "intensity": beam.astype("f4"),
            }
            message = Cloud.from_columns(
                time_ns, "lidar", {name: each[beam != number] for name, each in columns.items()}
            )
        items.append((topic, time_ns, message))
    call("label", write_bag(tmp_path / "bag", items), "-o", tmp_path / "store")
    for sweep in read_scene(min((tmp_path / "store").glob("*.h5")))[1]:
        assert np.array_equal(sweep["beam_id"], sweep["intensity"])


def still(shots):
    return [shots[0]._replace(stamp_ns=shot.stamp_ns, xyz=shots[0].xyz[::3]) for shot in shots]


def in_millimetres(shots):
    return [shot._replace(xyz=1000 * shot.xyz[::3]) for shot in shots]


def upside_down(shots):
    return [
        shot._replace(xyz=shot.xyz[::3], base_from_lidar=shot.base_from_lidar @ make_pose((0, 0, 0), (1, 0, 0, 0)))
        for shot in shots
    ]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda shots: shots[:1], "is too short to label"),
        (lambda shots: shots[:8], "is too short to learn from, at 0.7 s"),
        (still, "has nothing that moves"),
        (in_millimetres, "fails the self-check"),
        (upside_down, "fails the self-check"),
    ],
)
def test_a_bag_that_will_not_do_is_named_before_training(tmp_path, spoil, cause):
    bag = bag_of(tmp_path, spoil(town()[0]))
    with mock.patch.object(adapt, "train") as train, pytest.raises(UniflowError, match=cause) as error:
        call("adapt", bag, "-o", tmp_path / "new.safetensors")
    assert str(error.value).startswith(str(bag))
    assert not train.called
    assert list(tmp_path.iterdir()) == [bag]


def test_one_short_bag_among_others_is_left_out_by_name(tmp_path):
    surveys, lines = [survey.Survey(tmp_path / name, name, clouds, 0.1) for name, clouds in (("a", 5), ("b", 50))], []
    assert selection.long_enough(surveys, lines.append) == surveys[1:]
    assert [line.partition(" is too short")[0] for line in lines] == [f"left out: {tmp_path / 'a'}"]


def test_the_part_that_is_kept_aside_has_motion():
    scenes = [
        selection.SceneMotion(number, 10, moving) for number, moving in enumerate((0, 10, 10, 10, 10, 8, 2, 0, 0, 0))
    ]
    training, kept_aside = selection.split(scenes)
    assert [each.path for each in kept_aside] == [5, 6]
    assert sorted(training + kept_aside) == scenes


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("new.pt", (), "end its name in .safetensors"),
        ("new.safetensors", ("--model", "nsfp"), "no weights to adapt"),
        ("old.safetensors", (), "exists"),
        ("old.safetensors", ("--model", "old.safetensors", "--force"), "would replace an input"),
    ],
)
def test_an_output_that_will_not_do_is_refused_at_once(tmp_path, monkeypatch, output, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.safetensors").write_bytes(DEFAULT_WEIGHTS.read_bytes())
    with pytest.raises(UniflowError, match=message):
        call("adapt", "no-such-bag", "-o", output, *options)


@pytest.mark.parametrize(
    ("after", "simulated", "objection"),
    [
        ((0.15, 0.01), 0.205, ""),
        ((0.20, 0.001), 0.2, ""),
        ((0.195, 0.01), 0.2, "has not fallen"),
        ((0.15, 0.02), 0.2, "more of the static scene"),
        ((0.15, 0.01), 0.22, "forgotten"),
    ],
)
def test_better_means_clearly_better_and_nowhere_worse(after, simulated, objection):
    before = Figures(0.2, 0.01)
    found = Comparison(Change(before, Figures(*after)), Change(before, Figures(simulated, 0.01))).objection
    assert objection in found
    assert bool(found) == bool(objection)


def test_a_killed_run_resumes_and_its_weights_run(tmp_path, monkeypatch):
    shots = [shot._replace(xyz=shot.xyz[::2]) for shot in town()[0]]
    output, work = tmp_path / "new.safetensors", tmp_path / "new.adapting"
    arguments = ["adapt", bag_of(tmp_path, shots), "-o", output, "--workers", 1, "--steps"]
    code = "from uniflow_train import cli; from uniflow_train.training.adapting import adapt; "
    code += "adapt._CHECKPOINT_STEPS = 1; cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments), "6"], stdout=subprocess.DEVNULL
    ) as process:
        while not (work / "run/last.ckpt").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(UniflowError, match="another `adapt` is working"):
            call(*arguments, 6)
        process.kill()
    assert not output.exists()
    assert not {path.name for path in (work / "own").iterdir()} & {
        path.name for path in (work / "kept-aside").iterdir()
    }
    with pytest.raises(UniflowError, match="holds a stopped run with other"):
        call(*arguments, 7)

    monkeypatch.chdir(tmp_path)
    arguments[3] = output.name  # The same file, spelt another way.
    with mock.patch.object(label, "label_segments") as relabel:
        said = call(*arguments, 6).stdout
    assert not relabel.called
    assert "Resuming at step" in said
    assert not work.exists()
    record = load_weights(output).training["adapted"]
    assert ("no better" in said) != record["is_better"]
    assert f"{record['kept_aside']['before']['moving_error']:.3f} -> " in said
    assert 0 < record["kept_aside"]["after"]["moving_error"] < 0.5
    assert json.dumps(record["labelled_by"]) in call("info", output).stdout
    assert FlowEstimator(output).model_path == output
