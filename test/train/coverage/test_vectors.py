"""The properties of a Bag of Flow Vectors, through each file format, and the arithmetic of comparing two."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from helpers import Bomb
from uniflow_core import UniflowError
from uniflow_train.coverage import vectors
from uniflow_train.coverage.inputs import Input, Reading
from uniflow_train.coverage.keypoints import read_pairs
from uniflow_train.coverage.study import Metric, Study
from uniflow_train.coverage.vectors import Frame, Recipe, VectorBag, collect

ALL = Recipe("all")
TABLE = "x1,y1,x2,y2,width,height,pair\n100,50,150.5,25,200,100,a\n60,0,60,100,200,100,a\n10,20,30,20,40,80,b\n"
TABLE_ROWS = [(0, 0, 1.01, -0.5), (-0.8, -1, 0, 2), (-0.5, -1, 1, 0)]


def bag_of(path, recipe=ALL, **reading):
    return Input(path).read(recipe, Reading(**reading))


def flo(path, field, width=40, height=30):
    """Write a field given as a function from offsets from the centre, in pixels, to the flow there."""
    y, x = np.mgrid[:height, :width] + 0.5
    flow = np.stack(np.broadcast_arrays(*field(x - width / 2, y - height / 2), x)[:2], -1)
    path.write_bytes(struct.pack("<fii", 202021.25, width, height) + flow.astype("<f4").tobytes())
    return path


def keypoints(path, rows):
    np.save(path, np.array(rows, float))
    return path


def covered(source, target, epsilon=0.01):
    (pair,) = Study("target", target, {"source": source}, Metric(1, epsilon), 0).pairs
    return pair["target_to_source"]["coverage"], pair["source_to_target"]["coverage"]


def test_a_consistent_resize_changes_nothing(tmp_path):
    pairs = np.random.default_rng(0).uniform(0, 1, (50, 6)) * (300, 200, 300, 200, 0, 0) + (0, 0, 0, 0, 300, 200)
    small, large = (bag_of(keypoints(tmp_path / f"{scale}.npy", scale * pairs)).rows for scale in (1, 2.5))
    np.testing.assert_allclose(small, large, atol=1e-6)
    assert len(small) == (np.abs(pairs[:, 0] - 150) <= 100).sum() < 50  # The crop is the central square.
    assert np.abs(small[:, 2:]).max() > 1

    coarse, fine = (
        bag_of(flo(tmp_path / f"{k}.flo", lambda x, y: (0.1 * y, -0.3 * x), 40 * k, 30 * k)) for k in (1, 3)
    )
    np.testing.assert_allclose(coarse.rows.reshape(30, 30, 4), fine.rows.reshape(90, 90, 4)[1::3, 1::3], atol=1e-6)


def test_expanding_and_contracting_differ_although_their_histograms_match(tmp_path):
    out, inwards = (bag_of(flo(tmp_path / f"{k}.flo", lambda x, y, k=k: (k * x, k * y))) for k in (0.5, -0.5))
    assert sorted(out.rows[:, 2:].round(5).tolist()) == sorted(inwards.rows[:, 2:].round(5).tolist())
    assert max(covered(out, inwards, 0.1)) < 0.02
    assert covered(out, out) == (1, 1)


def test_opposite_motions_do_not_cancel(tmp_path):
    (tmp_path / "both").mkdir()
    right, _ = (flo(tmp_path / f"both/{k}.flo", lambda x, y, k=k: (k, 0)) for k in (6, -6))
    both, still = bag_of(tmp_path / "both"), bag_of(flo(tmp_path / "still.flo", lambda x, y: (0, 0)))
    assert covered(still, both) == (0, 0)
    assert covered(both, bag_of(right)) == (1, 0.5)


def test_swapping_frames_moves_the_anchor_and_negates_the_displacement(tmp_path):
    pairs = np.random.default_rng(0).uniform(30, 90, (20, 8))
    pairs[:, 4:] = (120, 100, 100, 110)
    there, back = (
        bag_of(keypoints(tmp_path / "k.npy", each)).rows for each in (pairs, pairs[:, [2, 3, 0, 1, 6, 7, 4, 5]])
    )
    np.testing.assert_allclose(back, np.hstack([there[:, :2] + there[:, 2:], -there[:, 2:]]), atol=1e-6)


def test_unlabelled_places_add_no_rows_and_still_ones_do(tmp_path):
    half = flo(tmp_path / "half.flo", lambda x, y: (np.where(x < 0, 1.67e9, 0), 0))
    assert (len(bag_of(half)), bag_of(half).rows[:, 0].min() > 0) == (450, True)
    assert len(bag_of(keypoints(tmp_path / "k.npy", [[(5, 5, 5, 5), (5, 5, np.nan, np.nan)]]), image_size=(9, 9))) == 1
    with pytest.raises(UniflowError, match="empty bag, as nothing in the square is moving: pass --points all"):
        bag_of(half, Recipe("moving"))


def test_a_subset_is_covered_one_way_only(tmp_path):
    whole = bag_of(flo(tmp_path / "whole.flo", lambda x, y: (y, x)))
    part = bag_of(flo(tmp_path / "part.flo", lambda x, y: (np.where(x < -5, y, np.nan), x)))
    assert covered(whole, part) == (1, pytest.approx(1 / 3))
    assert covered(part, whole) == (pytest.approx(1 / 3), 1)


def test_a_kitti_png_keeps_its_sixteen_bits(tmp_path):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    pixels = np.zeros((2, 4, 3), ">u2")
    pixels[0, 1], pixels[1, 0], pixels[1, 2] = (32768 + 33, 32768 - 1, 1), (1, 1, 1), (40000, 40000, 0)
    parts = (
        (b"IHDR", struct.pack(">IIBBBBB", 4, 2, 16, 2, 0, 0, 0)),
        (b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))),
        (b"IEND", b""),
    )
    (tmp_path / "000000_10.PNG").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts))
    assert bag_of(tmp_path).rows.tolist() == [[-0.5, -0.5, 33 / 64, -1 / 64]]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.upper().replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", ").replace("x1", '"X_1"'),
        "Keypoints, spring\n\n" + TABLE.replace("\n", ",\n\n,,,,,,\n"),
        TABLE + "7,7,,n/a,,,c\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    bag = bag_of(tmp_path / "pairs.csv", Recipe("all", "frame"))
    np.testing.assert_allclose(bag.rows, TABLE_ROWS, atol=1e-6)
    assert (bag.weights.tolist(), bag.scenes.tolist()) == ([0.5, 0.5, 1], [0, 0, 1])


def test_numpy_archives_take_the_tables_names(tmp_path):
    np.savez(tmp_path / "k.npz", X1=[100, 60], Y1=[50, 0], X2=[150.5, 60], Y2=[25, 100], Width=200, Height=100)
    np.testing.assert_allclose(bag_of(tmp_path / "k.npz").rows, TABLE_ROWS[:2], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.csv", TABLE.replace("x2", "u"), "no header with the columns x1, y1, x2, y2"),
        ("a.csv", "x1,y1,x2,y2\n1,1,2,2\n", "--image-size"),
        ("a.csv", TABLE.replace("150.5", "150,5"), "line 2 has 8 cells under 7 headings"),
        ("a.csv", TABLE.replace("150.5", '"1,505"'), "line 2: x2 is 1,505, whose comma could mark"),
        ("a.csv", TABLE.replace("30", "30px"), "line 4: x2 is '30px'"),
        ("a.csv", TABLE.replace("40", "0"), "not positive"),
        ("a.csv", "x1,y1,x2,y2,width,height\n", "empty bag"),
        ("a.flo", "PIEH\x05\0\0\0\x05\0\0\0cut", "a.flo cannot be read"),
        ("a.npz", "PK", "cut off or damaged"),
        ("a.txt", "", "holds no scenes, no rosbag"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, contents, cause, tmp_path):
    (tmp_path / name).write_text(contents)
    with pytest.raises(UniflowError, match=cause):
        bag_of(tmp_path / name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_in_another_encoding_is_refused(encoding, tmp_path):
    (tmp_path / "a.csv").write_bytes(TABLE.replace(",b", ",Straße").encode(encoding))
    with pytest.raises(UniflowError, match="save it as UTF-8"):
        bag_of(tmp_path / "a.csv")


NAMED = "scene,x1,y1,x2,y2\nmax,10,20,12,21\nmax,30,5,31,8\nb,50,50,47,52\n"


@pytest.mark.parametrize("row", ["Total,90,75,90,81", "b Total,50,50,47,52", "Mean:,30,25,30,27", ",Sum,75,90,81"])
def test_a_named_summary_row_changes_nothing(row, tmp_path):
    (tmp_path / "a.csv").write_text(NAMED + row)
    found = {scene: pairs[:, 0].tolist() for scene, pairs in read_pairs(tmp_path / "a.csv", (100, 100))}
    assert found == {"max": [10, 30], "b": [50]}


@pytest.mark.parametrize(
    ("rows", "kind"), [(",90,75,90,81", "sum"), ("Mittel,30,25,30,27", "mean"), (",90,75,90,81\n,30,25,30,27", "sum")]
)
def test_an_unnamed_summary_row_is_named(rows, kind, tmp_path):
    (tmp_path / "a.csv").write_text(NAMED + rows)
    with pytest.raises(UniflowError, match=f"line 5 holds the {kind} of the other rows"):
        list(read_pairs(tmp_path / "a.csv", (100, 100)))


def test_no_pickle_runs(tmp_path):
    np.save(tmp_path / "k.npy", np.array([[Bomb(tmp_path / "ran")] * 4]))
    with pytest.raises(UniflowError, match="cannot be read"):
        bag_of(tmp_path / "k.npy")
    assert not (tmp_path / "ran").exists()


def random_bag(rng, count, axes=2, scenes=6):
    rows = rng.uniform(-1, 1, (count, 2 * axes)) * np.repeat([1, 0.02], axes)
    return VectorBag(rows.astype(np.float32), rng.uniform(0.1, 1, count), rng.integers(scenes, size=count), ALL)


@pytest.mark.parametrize("seed", range(6))
def test_the_figures_equal_a_brute_force_computation(seed):
    rng, axes = np.random.default_rng(seed), 2 + seed % 2
    target, source, metric = (
        random_bag(rng, 300, axes),
        random_bag(rng, 450, axes),
        Metric(rng.uniform(10, 60), 0.3 * axes - 0.3),
    )
    (pair,) = Study("t", target, {"s": source}, metric, seed).pairs
    apart = cdist(*(bag.rows * np.repeat([1, metric.displacement_weight], axes) for bag in (target, source)))
    for name, bag, nearest in (("target_to_source", target, apart.min(1)), ("source_to_target", source, apart.min(0))):
        for figure, values in (("coverage", nearest <= metric.epsilon), ("mean_distance", nearest)):
            low, high = pair[name][f"{figure}_interval"]
            assert low < pair[name][figure] == pytest.approx(np.average(values, weights=bag.weights), abs=1e-6)
            assert pair[name][figure] < high


def test_the_interval_resamples_scenes_and_not_vectors():
    source = random_bag(np.random.default_rng(0), 4000, scenes=4)
    target = replace(source, rows=source.rows + 5 * (source.scenes[:, None] < 2) * np.float32([0, 0, 1, 0]))
    figures = Study("t", target, {"s": source}, Metric(1, 0.1), 0).pairs[0]["target_to_source"]
    assert (figures["coverage"], figures["coverage_interval"]) == (pytest.approx(0.5, abs=0.03), [0, 1])


def test_a_larger_source_does_not_win_by_its_size():
    rng = np.random.default_rng(0)
    target, small, large = (random_bag(rng, count) for count in (3000, 2000, 40_000))
    alone, both = (
        Study("t", target, each, Metric(50, 0.2), 0) for each in ({"large": large}, {"large": large, "small": small})
    )
    first, second = (pair["target_to_source"]["mean_distance"] for pair in both.pairs)
    assert alone.pairs[0]["target_to_source"]["mean_distance"] < 0.6 * first
    assert first == pytest.approx(second, rel=0.03)


def test_the_mixture_follows_the_targets_share_of_each_sources_motion():
    def moving(dx):
        bag = random_bag(np.random.default_rng(len(dx)), len(dx))
        return replace(bag, rows=bag.rows + np.outer(dx, (0, 0, 1, 0)).astype(np.float32))

    sources = {name: moving([dx] * 3000) for name, dx in (("slow", 0), ("fast", 3), ("other", -9))}
    mixture = Study("t", moving([0] * 3000 + [3] * 1000), sources, Metric(1, 0.1), 0).mixture
    assert mixture == pytest.approx({"slow": 0.75, "fast": 0.25, "other": 0}, abs=0.02)


@pytest.mark.parametrize(("weighting", "share"), [("vector", 1 / 21), ("frame", 0.5)])
@pytest.mark.parametrize("size", [3000, 10**6])
def test_a_sample_weighs_vectors_or_frames_equally_and_depends_on_its_seed(weighting, share, size):
    def sample(seed):
        frames = (
            Frame(str(i), np.full((2000 if i % 2 else 100, 4), (0, 0, i % 2, i / 100), np.float32)) for i in range(60)
        )
        return collect(frames, Recipe("all", weighting), size, seed)

    bag = sample(0)
    assert (len(bag), bag.vectors, bag.top_speed) == (min(size, 63_000), 63_000, pytest.approx(np.hypot(1, 0.59)))
    for each in (bag, bag.subsampled(1500, 1)):
        assert np.average(each.rows[:, 2] == 0, weights=each.weights) == pytest.approx(
            share, rel=0.25 if share < 0.5 else 0.06
        )
        assert np.average(each.rows[:, 3], weights=each.weights) == pytest.approx(0.297, abs=0.015)  # Early or late.
    np.testing.assert_array_equal(sample(0).rows, bag.rows)
    assert np.array_equal(sample(1).rows, bag.rows) == (size > 63_000)


def test_a_saved_bag_of_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(vectors, "FORMAT_VERSION", 2)
        vectors.save(random_bag(np.random.default_rng(0), 5), tmp_path / "bag.npz")
    with pytest.raises(UniflowError, match="format 2, newer than 1: upgrade"):
        Input(tmp_path / "bag.npz")
