"""Configurations, as people write them, and the schedules that they give."""

import math
from pathlib import Path

import pytest

from helpers import ROOT
from uniflow_core import UniflowError
from uniflow_train.training.config import read_config
from uniflow_train.training.schedule import Schedule

PAPER = ROOT / "config/paper"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows_reads_the_same(tmp_path, encoding):
    clean = ROOT / "config/train_default.yaml"
    (tmp_path / "c.yaml").write_text(clean.read_text().replace("2.0e-3", "2e-3"), encoding, newline="\r\n")
    assert read_config(tmp_path / "c.yaml") == read_config(clean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Stores: [a]\noutput: b", "did you mean stores"),
        ("stores: [a]\noutput: b\naugmentation: {beam_drop: 1}", "did you mean beam_dropout"),
        ("stores: [a]", "output is missing"),
        ("stores: [a]\noutput: b\nsteps: 0", "steps cannot be 0"),
        ("stores: [{path: a, beam_droput: false}]\noutput: b", "stores.0.beam_droput .* did you mean beam_dropout"),
        ("stores: a\noutput: b\narchitecture: flow4d\nmodel: {widht: 3}", "model.widht .* did you mean width"),
        ("stores: a\noutput: b\narchitecture: Flow4D\nmodel: {widths: 3}", "not of flow4d: .* use only .*width"),
        ("stores: a\noutput: b\nmodel: {semantic_head: true}", "of ssf, flow4d, deltaflow, deflow, but not of lite"),
        ("stores: a\noutput: b\narchitecture: ssf\nmodel: {grid: {voxel: 1}}", "did you mean voxel_m"),
        ("stores: a\noutput: b\narchitecture: flow3d\nmodel: {width: 3}", "architecture cannot be 'flow3d'"),
        ("stores: [a, b]\noutput: b\nweights: [1]", "one for each of the 2 stores"),
        ("stores: [a, b]\noutput: b\nweights: equal", "give proportional, uniform, or a list"),
        ("stores: a\noutput: b\nlearning_rate: 0,001", "learning_rate cannot be '0,001'"),
        ("stores: a\noutput: b\nstores: c", "stores is given twice"),
        ("extend: other.yaml", "did you mean extends"),
        ("extends: c.yaml", "extends itself"),
        ("extends: absent.yaml", "cannot read .*absent.yaml"),
        ("stores: [a\noutput: b", "not valid YAML"),
        ("", "no `key: value`"),
    ],
)
def test_a_mistyped_configuration_names_the_cause(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UniflowError, match=cause):
        read_config(tmp_path / "c.yaml")


def test_overrides_merge_into_sections_and_replace_the_rest():
    overrides = [f"{PAPER}/overrides/av2_only.yaml", "model.grid.voxel_m=[0.4,0.4,0.4]", "learning_rate=1e-3"]
    config = read_config(PAPER / "flow4d_xl.yaml", [*overrides, "steps=7", "optimiser=Muon"])
    assert ([str(store.path) for store in config.stores], config.learning_rate) == (["data/av2/train"], 0.001)
    assert (config.model.width, config.model.grid.shape, config.model.origin_height_m) == (48, (256, 256, 16), 2)
    assert (config.augmentation.height_shift, config.augmentation.turn, config.optimiser) == (0.8, False, "muon")
    assert Schedule.of(config, 1000).steps == 7


def test_a_store_that_is_named_again_keeps_its_options():
    config = read_config(PAPER / "deltaflow.yaml", [f"stores=[other, {Path('data/nuscenes/train').absolute()}]"])
    assert [store.beam_dropout for store in config.stores] == [True, False]


def test_deltaflows_rate_warms_up_for_two_epochs_and_then_follows_a_cosine():
    schedule = Schedule.of(read_config(PAPER / "deltaflow.yaml"), 155)
    expected = [0.5, 1] + [0.1 + 0.45 * (1 + math.cos(math.pi * epoch / 18)) for epoch in range(18)]
    assert [schedule.share(step) for step in range(schedule.steps)] == pytest.approx(
        [share for share in expected for _ in range(10)]
    )
    constant = Schedule.of(read_config(PAPER / "flow4d.yaml", ["samples_per_epoch=64"]), 155)
    assert [constant.share(step) for step in range(constant.steps)] == [1] * 30
