"""The occupancy grid, read as Nav2's map server reads it, and `view` and `info` on maps."""

import numpy as np
import pytest
import yaml
from PIL import Image

import box_world
from box_world import PERSON, Box, pose
from helpers import call
from robots import Shot, records, write_bag
from uniflow_core import Flow, UniflowError
from uniflow_core.common.types import OBJECT
from uniflow_train.results import pictures
from uniflow_train.results.export.point_files import write_pcd, write_ply
from uniflow_train.results.mapping.free_space import FreeSpace
from uniflow_train.results.mapping.occupancy_grid import FREE, OCCUPIED, make_grid
from uniflow_train.results.mapping.static_map import StaticMap
from uniflow_train.results.mapping.sweeps import MapSweep

NOTHING = np.zeros(0, OBJECT)


def loaded(path):
    """Return a function from a place to 100, 0 or -1."""
    fields = yaml.safe_load(path.read_text())
    assert (fields["mode"], fields["negate"], fields["origin"][2]) == ("trinary", 0, 0)
    darkness = 1 - np.asarray(Image.open(path.parent / fields["image"])) / 255
    values = np.select([darkness > fields["occupied_thresh"], darkness < fields["free_thresh"]], [100, 0], -1)

    def most_near(x, y):
        column, row = ((np.array([x, y]) - fields["origin"][:2]) // fields["resolution"]).astype(int)
        return values[::-1][max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].max()

    return most_near


def test_a_room_has_walls_free_floor_and_a_shadow_but_no_ceiling_and_no_walker(tmp_path):
    boxes = [*box_world.room(16, 10), Box(4, 2, (1, 2, 2.5)), Box(-3, -2, PERSON, vx=1.5)]
    scans = box_world.drive(boxes, lambda _: pose(z=0.8), 15)
    shots = [Shot(each.sweep.xyz, each.sweep.stamp_ns + 10**9, pose(100, 50), pose(z=0.8)) for each in scans]
    bag, path = write_bag(tmp_path / "bag", records(shots)), tmp_path / "floor: 1.yaml"
    printed = call("map", bag, "-o", path).stdout
    value = loaded(path)
    assert [value(100 + x, 50 + y) for x, y in ((-7.95, 1), (0, 4.95), (3.5, 2), (2, -4.95))] == [100] * 4
    assert [value(100 + x, 50 + y) for x, y in ((1, 0.5), (6, -3), (-7, 3), (6.5, 3.2))] == [0, 0, 0, -1]
    assert {value(100 + x, 48 + y) for x in np.arange(-3.3, -0.5, 0.1) for y in (0.2, 0.3)} == {0}

    assert call("info", path).stdout.split(maxsplit=1)[1].splitlines()[0] in printed
    call("view", path, "-o", tmp_path / "map.png")
    path.unlink()
    with pytest.raises(UniflowError, match=r"1\.pgm exists"):
        call("map", bag, "-o", path)
    with pytest.raises(UniflowError, match="would replace an input"):
        call("map", bag, "-o", bag / "metadata.yaml", "--force")


def sweep_of(xyz, height_m):
    views = [(slice(None), np.zeros(3))]
    return MapSweep(0, np.zeros(3), xyz.astype("f4"), np.zeros(len(xyz), bool), height_m, None, NOTHING, views)


@pytest.mark.parametrize(("is_planar", "expected"), [(True, FREE), (False, OCCUPIED)])
def test_what_rays_mostly_pass_is_gone_from_a_plane_but_may_be_low_in_3d(is_planar, expected):
    bearings = np.radians(np.arange(360))
    wall = np.column_stack([np.cos(bearings), np.sin(bearings), 0 * bearings]) * 5
    seen = np.vstack([wall, (2.05, 1.05, 0)])
    space = FreeSpace(0.1)
    for xyz in [seen] * 4 + [wall] * 60:
        space.add(sweep_of(xyz, np.ones(len(xyz))))
    grid = make_grid(space, seen, is_planar)
    assert grid.greys[tuple(((seen[-1, :2] - grid.corner_m) // 0.1).astype(int))] == expected
    assert (grid.greys[20:-20, 20:-20] != FREE).sum() == (not is_planar)


def test_a_reflection_under_the_road_goes_and_a_lower_level_stays():
    road = np.mgrid[0:10:0.5, 0:10:0.5, 0:1].reshape(3, -1).T
    xyz = np.vstack([road, road + (14, 0, -2), (5.2, 5.2, -1.5)])
    static_map = StaticMap(0.2)
    static_map.add(sweep_of(xyz, xyz[:, 2]))
    assert sorted(static_map.finish().xyz.round(2).tolist()) == sorted(xyz[:-1].tolist())


@pytest.mark.parametrize(("name", "write"), [("map.pcd", write_pcd), ("map.PLY", write_ply)])
def test_view_and_info_take_a_small_map_far_from_its_origin(tmp_path, name, write):
    along = np.linspace(0, 4, 2000)
    xyz = np.vstack([np.c_[along, along / 2, 0 * along] + (690_000, 5_330_000, 0), [np.nan] * 3])
    write(tmp_path / name, dict(zip("xyz", xyz.T, strict=True)))
    printed = call("info", tmp_path / name).stdout
    assert "2,000" in printed
    assert "690000.00 to 690004.00 m" in printed
    call("view", tmp_path / name, "-o", tmp_path / "map.png")
    columns = np.nonzero(np.asarray(Image.open(tmp_path / "map.png").convert("L"))[60:820, 100:1160] < 100)[1]
    assert np.ptp(columns) > 900
    with pytest.raises(UniflowError, match="still picture"):
        call("view", tmp_path / name, "-o", tmp_path / "map.gif")


@pytest.mark.parametrize(("name", "text"), [("a.pcd", "VERSION"), ("a.ply", ""), ("a.yaml", "a: ["), ("a.yaml", "a")])
def test_a_malformed_map_gets_one_line(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for arguments in (("info", tmp_path / name), ("view", tmp_path / name, "-o", tmp_path / "a.png")):
        with pytest.raises(UniflowError):
            call(*arguments)


def test_a_picture_fits_a_room_whatever_is_seen_through_its_window():
    xyz = box_world.scan(box_world.room(12, 8), lambda _: pose(z=1), 0).sweep.xyz
    xyz[::50] *= 10
    flow = Flow(0, np.zeros_like(xyz), np.full(len(xyz), 2, "u1"))
    assert 6 < pictures.fitting_range_m(pictures.Shot("", xyz, flow)) < 8
