"""`coverage` on stores and recordings, and its report in a browser."""

import json
import os
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from helpers import ROOT, call, converted, run, samples_of, town_drive
from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_train.cli.demo import record_drive
from uniflow_train.coverage.command import Options, coverage
from uniflow_train.coverage.inputs import Input, Reading
from uniflow_train.coverage.vectors import Recipe
from uniflow_train.recordings.writer import create_bag
from uniflow_train.results.predict import predict
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place
from uniflow_train.stores.writing import write_scene
from uniflow_train.training.config import read_config

TOWN = """<img src=x onerror="document.write('run')"> & {{ 1 }} $x^$: 'town'"""
MOVING = Recipe(half_width_m=50)


def speeds_in(path):
    return set(Input(path).read(MOVING, Reading()).speeds().astype(float).round(1))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Set a simulated town and a motorway against another motorway, as a user would."""
    folder = tmp_path_factory.mktemp("study")
    for number, (name, place) in enumerate(
        ((TOWN, Place.TOWN), ("motorway", Place.MOTORWAY), ("target", Place.MOTORWAY))
    ):
        (folder / name).mkdir()
        for seed in range(1000 * number, 1000 * number + 30):
            write_scene(folder / name / f"{seed}.h5", Drive(seed, DriveOptions(2, place, beams=16)), "simulation")
    result = run("coverage", TOWN, "motorway", "--target", "target", "-o", "out", "--save-bags", "bags", cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    return folder, json.loads((folder / "out/coverage.json").read_text()), result.stdout


def test_a_town_covers_a_motorway_worse_and_the_report_names_the_missing_speeds(study):
    _, figures, printed = study
    motorway, town = figures["pairs"]
    assert [(pair["rank"], pair["source"]) for pair in (motorway, town)] == [(1, "motorway"), (2, TOWN)]
    assert town["target_to_source"]["coverage_interval"][1] < motorway["target_to_source"]["coverage_interval"][0]
    assert town["target_to_source"]["mean_distance"] > 3 * motorway["target_to_source"]["mean_distance"]
    span = max(town["missing_speeds"], key=lambda span: span["target_share"])
    assert 12 < span["from"] <= 22.5 < 35 <= span["to"]
    assert f"“{TOWN}” is missing speeds of {span['from']:g} to {span['to']:g} m/s" in printed


def test_the_share_that_is_faster_than_anything_is_counted(study, tmp_path):
    town, target = (Input(study[0] / name).read(MOVING, Reading(10**7)).speeds() for name in (TOWN, "target"))
    findings = coverage([study[0] / TOWN], study[0] / "target", tmp_path / "out", Options(reading=Reading(10**7)))[
        "findings"
    ]
    assert f"{(target > town.max()).mean():.0%} of the target's moving points are faster than anything" in findings[1]


def test_train_takes_the_advised_mixture(study):
    folder, figures, _ = study
    config = read_config(ROOT / "config/paper/deltaflow.yaml", [str(folder / "out/mixture.yaml")])
    samples = samples_of(config.stores, config.model, weights=config.weights)
    assert [store.path.name for store in config.stores] == [TOWN, "motorway"]
    assert samples.chances.tolist() == pytest.approx(list(figures["mixture"].values()), abs=0.002)
    assert samples.chances[1] > 0.7


def test_saved_bags_give_the_same_figures_and_remember_their_stores(study, tmp_path):
    folder, figures, _ = study
    town, motorway, target = (next(folder.glob(f"bags/*{name}.npz")) for name in ("town", "motorway", "target"))
    again = coverage([town, motorway], target, tmp_path / "out", Options())
    for direction in ("target_to_source", "source_to_target"):
        assert [pair[direction] for pair in again["pairs"]] == [pair[direction] for pair in figures["pairs"]]
    assert (tmp_path / "out/mixture.yaml").read_text() == (folder / "out/mixture.yaml").read_text()
    with pytest.raises(UniflowError, match=r"saved with half_width_m 50.0, and this run has 30: set --half-width-m"):
        coverage([town], target, tmp_path / "other", Options(half_width_m=30))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_shows_everything_in_a_browser_and_names_stay_text(study, chromium, tmp_path):
    folder, figures, _ = study
    quiet = ("quic", "gpu", "background-networking", "component-update", "sync")
    command = [chromium, "--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    command += [f"--user-data-dir={tmp_path}/profile", "--window-size=1100,2200", f"--screenshot={tmp_path}/page.png"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + ["--dump-dom", (folder / "out/index.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout)

    links = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]
    assert [link[:15] for link in links] == ["data:image/png;"] * 2
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert page.texts.count(TOWN) == 4  # In the ranking, the legend, the mixture and the table of data.
    assert set(figures["findings"]) <= set(page.texts)
    assert f"{figures['pairs'][0]['target_to_source']['coverage']:.1%}" in page.texts
    assert any("Moving points" in text and "Every vector counts" in text and "100 times" in text for text in page.texts)
    red, green, blue = np.asarray(Image.open(tmp_path / "page.png").convert("RGB")).astype(int).transpose(2, 0, 1)
    assert ((red > 220) & (green > 180) & (blue < 80)).sum() > 200  # The map's colour for the fastest.


def test_the_real_store_covers_itself(data, tmp_path):
    converted("av2", data / "native/av2", tmp_path / "av2")
    for number, options in enumerate((Options(), Options("all", "frame", height=True, reading=Reading(5000)))):
        figures = coverage([tmp_path / "av2"], tmp_path / "av2", tmp_path / str(number), options)
        for direction in ("target_to_source", "source_to_target"):
            assert list(figures["pairs"][0][direction].values()) == [1, 0, None, None]
    assert "With under 20 scenes" in figures["findings"][-1]
    assert 60_000 < figures["target"]["vectors"] < 80_000


def test_other_rates_and_frames_give_the_same_vectors(native, tmp_path):
    forms = {"10": {}, "20": {"rate_hz": 20}, "2": {"rate_hz": 2}, "paper": {"profile": "paper", "ground": "node"}}
    for name, options in forms.items():
        converted("nuscenes", native("nuscenes")[0], tmp_path / name, **options)
        assert speeds_in(tmp_path / name) == {1.4, 5, 9, 15}
    own, paper = (
        Input(tmp_path / name).read(Recipe(half_width_m=50, height=True), Reading()).rows for name in ("10", "paper")
    )
    assert np.abs(own - paper).max(axis=0) * 50 == pytest.approx([0.94, 0, 0, 0, 0, 0], abs=0.1)


def test_the_papers_mixed_frames_do_not_set_the_background_moving_in_a_turn(native, tmp_path):
    counts = []
    for profile in ("default", "paper"):
        converted("av2", native("av2")[0], tmp_path / profile, profile=profile, ground="node")
        counts.append(Input(tmp_path / profile).read(MOVING, Reading()).vectors)
    assert counts[1] == pytest.approx(counts[0], rel=0.02)


def test_a_recording_can_be_the_target_and_is_called_model_labelled(tmp_path):
    drive = town_drive(6)
    drive.rig[0].base_from_lidar[:3, :3] = [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]  # The cloud's y is forward.
    record_drive(drive, tmp_path / "raw")
    predict(tmp_path / "raw", tmp_path / "flow", Settings())
    write_scene(tmp_path / "true.h5", drive, "simulation")
    figures = coverage([tmp_path / "true.h5"], tmp_path / "flow", tmp_path / "out", Options())
    assert figures["pairs"][0]["target_to_source"]["coverage"] > 0.9
    assert (figures["target"]["labels"], figures["sources"][0]["labels"]) == ("model-labelled", "the store's labels")
    assert "is model-labelled" in (tmp_path / "out/index.html").read_text("utf-8")
    with pytest.raises(UniflowError, match=r"/points in .*raw has no flow fields"):
        coverage([tmp_path / "true.h5"], tmp_path / "raw", tmp_path / "other", Options())


def test_an_invalid_transform_does_not_spoil_a_recording(tmp_path):
    columns = dict.fromkeys(("x", "y", "z", "flow_vx", "flow_vy", "flow_vz", "flow_state"), np.float32([3]))
    broken = np.eye(4)
    broken[0, 3] = np.nan
    with create_bag(tmp_path / "bag") as bag:
        bag.write_mount(1, broken)
        bag.write_cloud("/flow/points", 2, Cloud.from_columns(2, "lidar", columns))
    assert speeds_in(tmp_path / "bag") == {4.2}


def test_images_get_a_report_but_no_fragment(tmp_path):
    for seed in range(3):
        np.save(tmp_path / f"{seed}.npy", np.random.default_rng(seed).uniform(0, 64, (8, 40, 4)))
    result = run("coverage", "0.npy", "1.npy", "--target", "2.npy", "-o", "out", "--image-size", "64x48", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["coverage.json", "index.html"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("bare",), "the store bare has no labels"),
        (("k.npy",), "k.npy is image flow and"),
        (("absent",), "does not exist"),
        (("bare", "--epsilon", "nan"), "--epsilon cannot be nan"),
        (("bare", "--half-width-m", "0.01"), "empty bag"),
        (("bare", "--save-bags", "out/bags"), "outside out"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(study, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bare").mkdir()
    write_scene(tmp_path / "bare/scene.h5", town_drive(1), "simulation")
    np.save(tmp_path / "k.npy", np.ones((3, 6)))
    with pytest.raises(UniflowError) as error:
        call("coverage", *arguments, "--target", min(study[0].glob("target/*")), "-o", "out")
    (line,) = str(error.value).splitlines()
    assert cause in line
    assert len(list(tmp_path.iterdir())) == 2
