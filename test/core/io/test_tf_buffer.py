import numpy as np
import pytest
from scipy.linalg import expm
from scipy.spatial.transform import Rotation, Slerp

from helpers import tf_message
from oracles import tf2_lookups
from uniflow_core import UniflowError
from uniflow_core.common.diagnostics import Reporter
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer, TransformError
from uniflow_core.ops.se3 import make_pose, pose_of, rotation_to_z, twist_of
from uniflow_core.stream.dropped import DroppedCloud
from uniflow_core.stream.records import ReceivedCloud
from uniflow_core.stream.tf_filter import TfFilter

S = 10**9


def driving():
    buffer = TransformBuffer()
    buffer.add(tf_message("base_link", "lidar", 0, (0, 0, 2)), is_static=True)
    for second in (10, 11, 12):
        buffer.add(tf_message("odom", "base_link", second * S, (second, 0, 0)), is_static=False)
    return buffer


@pytest.mark.parametrize("seed", range(5))
def test_lookups_interpolate_through_the_common_ancestor(seed):
    turns = Rotation.from_quat(np.random.default_rng(seed).normal(size=(3, 4)))
    a, b, mount = turns.as_quat()
    buffer = TransformBuffer()
    buffer.add(tf_message("odom", "base", 2 * S, (4, 0, 0), -b), is_static=False)  # Out of order, and negated.
    buffer.add(tf_message("odom", "base", int(1.5 * S), (0, 8, 0), a), is_static=False)
    buffer.add(tf_message("/base", "/lidar", 0, (1, 2, 3), mount), is_static=True)
    buffer.add(tf_message("odom", "dock", 0, (5, 0, 0)), is_static=True)
    buffer.add(tf_message("map", "odom", 0), is_static=False)  # Stale, but not on the path.
    odom_from_base = make_pose((1, 6, 0), Slerp([0, 1], turns[:2])(0.25).as_quat())
    expected = make_pose((-5, 0, 0), (0, 0, 0, 1)) @ odom_from_base @ make_pose((1, 2, 3), mount)
    np.testing.assert_allclose(buffer.lookup("dock", "/lidar", int(1.625 * S)), expected, atol=1e-12)


@pytest.mark.parametrize("time_ns", [10 * S - 1, 12 * S + 1])
def test_it_never_extrapolates_and_shows_both_clocks(time_ns):
    with pytest.raises(TransformError, match=r"stamped 1[02]\.000 s.*10\.000 to 12\.000"):
        driving().lookup("odom", "lidar", time_ns)


def test_an_unknown_frame_lists_the_known_ones():
    with pytest.raises(TransformError, match="base_link, lidar, odom"):
        driving().lookup("world", "lidar", 11 * S)


@pytest.mark.parametrize("is_cloud_first", [False, True])
def test_restarted_time_forgets_the_old_poses_but_not_the_mount(is_cloud_first):
    buffer = driving()
    if is_cloud_first:
        buffer.rewind(5 * S)
    buffer.add(tf_message("odom", "base_link", 5 * S, (-1, 0, 0)), is_static=False)
    buffer.rewind(5 * S)
    np.testing.assert_allclose(buffer.lookup("odom", "lidar", 5 * S)[:3, 3], (-1, 0, 2))
    assert [buffer.find("odom", "lidar", time_ns) for time_ns in (5 * S + 1, 11 * S)] == [None, None]


def test_a_late_sample_joins_the_history_and_a_far_too_late_one_is_ignored():
    buffer = driving()
    buffer.add(tf_message("odom", "base_link", 8 * S, (4, 0, 0)), is_static=False)
    buffer.add(tf_message("odom", "base_link", -20 * S), is_static=False)
    assert [buffer.lookup("odom", "lidar", second * S)[0, 3] for second in (9, 11)] == [7, 11]
    assert buffer.find("odom", "lidar", 7 * S) is None


def test_one_cloud_with_a_wrong_stamp_does_not_let_a_late_sample_wipe_the_history():
    buffer = driving()
    buffer.rewind(0)
    for second in (13, 14, 15, 16, 13.5):
        buffer.add(tf_message("odom", "base_link", int(second * S), (second, 0, 0)), is_static=False)
    assert buffer.lookup("odom", "lidar", 15 * S)[0, 3] == 15


def test_a_mount_that_was_sent_once_on_tf_is_told_to_be_static():
    buffer = TransformBuffer()
    buffer.add(tf_message("base_link", "lidar", S), is_static=False)
    with pytest.raises(TransformError, match="publish a fixed mount on /tf_static"):
        buffer.lookup("base_link", "lidar", 2 * S)
    buffer.add(tf_message("base_link", "lidar", S), is_static=True)
    assert buffer.find("base_link", "lidar", 2 * S) is not None
    with pytest.raises(TransformError, match="see that it is still published"):
        driving().lookup("odom", "lidar", 20 * S)


def test_one_stamp_from_the_far_future_does_not_end_the_link():
    buffer = driving()
    for second in (9000, 13, 14, 15):
        buffer.add(tf_message("odom", "base_link", second * S, (second, 0, 0)), is_static=False)
    assert buffer.lookup("odom", "lidar", 14 * S + S // 2)[0, 3] == 14.5


@pytest.mark.parametrize("length", [0.01, 1.5, 40])
def test_a_quaternion_of_any_length_is_normalised(length):
    buffer = driving()
    buffer.add(tf_message("odom", "base_link", 13 * S, quaternion=(0, 0, length, length)), is_static=False)
    turn = Rotation.from_matrix(buffer.lookup("odom", "lidar", 12 * S + S // 3)[:3, :3])
    np.testing.assert_allclose(turn.as_rotvec(degrees=True), (0, 0, 30), atol=1e-6)


def test_each_time_has_the_parent_that_it_had_then():
    buffer = driving()
    buffer.add(tf_message("odom", "ferry", 0, (100, 0, 0)), is_static=True)
    for second in (14, 16):
        buffer.add(tf_message("ferry", "base_link", second * S, (second, 0, 0)), is_static=False)
    assert [buffer.lookup("odom", "lidar", second * S)[0, 3] for second in (11, 13, 15)] == [11, 12, 115]
    assert not buffer.conflict("odom", "lidar", 14 * S)


@pytest.mark.parametrize("offset_ns", [0, S // 50])
@pytest.mark.parametrize("parents", [("map", "odom"), ("odom", "map")])
@pytest.mark.parametrize("ego_motion", ["auto", "tf"])
def test_two_parents_are_named_and_no_clock_is_blamed(offset_ns, parents, ego_motion):
    buffer, lines = TransformBuffer(), []
    tf_filter = TfFilter(buffer, Reporter(lambda _, line: lines.append(line)))
    for time_ns in range(S, 2 * S, S // 10):
        for order, parent in enumerate(parents):
            buffer.add(tf_message(parent, "base_link", time_ns + order * offset_ns), is_static=False)
        cloud = Cloud.from_columns(time_ns + S // 20, "base_link", {"x": np.zeros(1)})
        tf_filter.put([ReceivedCloud(cloud, 0, time_ns)])
    results = list(tf_filter.take(np.inf, Settings(ego_motion=ego_motion)))
    lines += [each.reason for each in results if isinstance(each, DroppedCloud)]
    assert ["two parents, 'map' and 'odom'" in line for line in lines] == [True] * 10


def test_two_parents_above_the_odometry_do_not_matter():
    buffer = driving()
    for parent in ("map", "earth", "map"):
        buffer.add(tf_message(parent, "odom", 11 * S), is_static=False)
    assert [bool(buffer.conflict(frame, "lidar", 11 * S)) for frame in ("odom", "map")] == [False, True]


@pytest.mark.parametrize("seed", tf2_lookups.SEEDS)
def test_late_samples_and_changing_parents_give_what_tf2_gives(seed):
    buffer, (transforms, lookups) = TransformBuffer(), tf2_lookups.scenario(seed)
    for *transform, is_static in transforms:
        buffer.add(tf_message(*transform), is_static)
    for lookup, answer in zip(lookups, np.load(tf2_lookups.ANSWERS)[seed], strict=True):
        if np.isnan(answer[0]):
            assert buffer.find(*lookup) is None, lookup
        else:
            np.testing.assert_allclose(buffer.lookup(*lookup), make_pose(answer[:3], answer[3:]), atol=1e-4)


def test_history_is_bounded():
    buffer = driving()
    buffer.add(tf_message("odom", "base_link", 41 * S + 1), is_static=False)
    with pytest.raises(TransformError, match=r"covers 12\.000"):
        buffer.lookup("odom", "lidar", 11 * S)


@pytest.mark.parametrize("pose", [((np.nan, 0, 0), (0, 0, 0, 1)), ((0, 0, 0), (0, 0, 0, 0))])
def test_an_invalid_transform_is_named_and_the_rest_are_kept(pose):
    buffer, message = TransformBuffer(), tf_message("a", "b", 0, *pose)
    message.transforms += tf_message("a", "c", 0, (1, 0, 0)).transforms
    with pytest.raises(UniflowError, match="'a' to 'b'"):
        buffer.add(message, is_static=True)
    assert buffer.lookup("a", "c", 0)[0, 3] == 1


def test_a_loop_in_the_tree_ends():
    buffer = driving()
    buffer.add(tf_message("lidar", "odom", 0), is_static=True)
    with pytest.raises(TransformError):
        buffer.lookup("elsewhere", "lidar", 11 * S)


@pytest.mark.parametrize("up", [(0, 0, 1), (0, 0, -1), (1, 0, 0), (0.6, 0, -0.8)])
def test_levelling_turns_up_onto_z(up):
    np.testing.assert_allclose(rotation_to_z(np.array(up, float))[:3, :3] @ up, (0, 0, 1), atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_random_trees_agree_with_the_product_of_their_links(seed):
    """Each frame's pose in the root is worked out with SciPy alone. Transforms arrive shuffled, some of them twice."""
    rng, buffer, links, messages = np.random.default_rng(seed), TransformBuffer(), {}, []
    for child in range(1, 9):
        is_static = rng.random() < 0.4
        stamps = np.unique([0, 9 * 10**8, *rng.integers(0, 9 * 10**8, 6)])
        shifts, turns = rng.normal(0, 10, (len(stamps), 3)), rng.normal(size=(len(stamps), 4))
        if is_static:
            shifts[:], turns[:] = shifts[0], turns[0]
        turns /= np.linalg.norm(turns, axis=1, keepdims=True)
        links[child] = parent, *_ = rng.integers(child), stamps, shifts, Slerp(stamps, Rotation.from_quat(turns))
        for each in zip(stamps.tolist(), shifts, turns, strict=True):
            messages += [(tf_message(f"/f{parent}", f"f{child}", *each), is_static)] * rng.integers(1, 3)
    for index in rng.permutation(len(messages)):
        buffer.add(*messages[index])

    def in_root(frame, time_ns):
        if not frame:
            return np.eye(4)
        parent, stamps, shifts, turns = links[frame]
        shift = [np.interp(time_ns, stamps, column) for column in shifts.T]
        return in_root(parent, time_ns) @ make_pose(shift, turns(time_ns).as_quat())

    for a, b, time_ns in rng.integers(0, (9, 9, 9 * 10**8), (30, 3)).tolist():
        expected = np.linalg.inv(in_root(a, time_ns)) @ in_root(b, time_ns)
        np.testing.assert_allclose(buffer.lookup(f"f{a}", f"/f{b}", time_ns), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_a_twist_is_the_matrix_logarithm(seed):
    twist = np.random.default_rng(seed).normal(size=6) * [9, 9, 9, *[10.0**-seed] * 3]
    generator = np.zeros((4, 4))
    generator[:3, :3], generator[:3, 3] = np.cross(np.eye(3), twist[3:]), twist[:3]
    np.testing.assert_allclose(pose_of(twist), expm(generator), atol=1e-9)
    np.testing.assert_allclose(twist_of(pose_of(twist)), twist, atol=1e-9)
