"""Random TF trees with late samples and changing parents, and what tf2 itself answers about them.

python test/support/oracles/tf2_lookups.py, with Debian's python3-tf2, writes tf2_lookups.npy beside it. That one is
from tf2 0.7.6.
"""

import math
from pathlib import Path
from random import Random

import numpy as np

ANSWERS, SEEDS, HISTORY_S = Path(__file__).with_suffix(".npy"), range(12), 30


def scenario(seed):
    """Return (parent, child, stamp, translation, quaternion, is_static) in the order of arrival, and the lookups."""
    rng, arrivals = Random(seed), []
    for child in range(1, 7):
        is_static, parent = rng.random() < 0.3, rng.randrange(child)
        for stamp_ms in sorted(rng.sample(range(100_000, 120_000), 2 if is_static else 25)):
            if rng.random() < 0.08:
                parent = rng.randrange(-1, child)  # Frame -1 is the root of another tree.
            turn = [rng.uniform(-1, 1) for _ in range(4)]
            pose = [rng.uniform(-9, 9) for _ in range(3)], [each / math.hypot(*turn) for each in turn]
            delay_ms = rng.choice((0, 0, 0, 300, 2_000, 8_000))
            arrivals.append((stamp_ms + delay_ms, (f"f{parent}", f"f{child}", stamp_ms * 10**6, *pose, is_static)))
    transforms = [transform for _, transform in sorted(arrivals)]
    stamps_ns = [rng.choice((rng.choice(transforms)[2], rng.randrange(99_000, 121_000) * 10**6)) for _ in range(60)]
    return transforms, [(*(f"f{each}" for each in rng.sample(range(7), 2)), stamp_ns) for stamp_ns in stamps_ns]


def answers(seed):
    """Return each lookup's translation and quaternion, or NaN where tf2 refuses."""
    import rospy
    import tf2_py
    from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
    from std_msgs.msg import Header

    buffer, (transforms, lookups) = tf2_py.BufferCore(rospy.Duration(HISTORY_S)), scenario(seed)
    for parent, child, stamp_ns, shift, turn, is_static in transforms:
        header = Header(0, rospy.Time(0, stamp_ns), parent)
        message = TransformStamped(header, child, Transform(Vector3(*shift), Quaternion(*turn)))
        (buffer.set_transform_static if is_static else buffer.set_transform)(message, "test")
    rows = np.full((len(lookups), 7), np.nan)
    for row, (target, source, stamp_ns) in zip(rows, lookups, strict=True):
        try:
            found = buffer.lookup_transform_core(target, source, rospy.Time(0, stamp_ns)).transform
        except tf2_py.TransformException:
            continue
        row[:] = *(getattr(found.translation, axis) for axis in "xyz"), *(getattr(found.rotation, a) for a in "xyzw")
    return rows


if __name__ == "__main__":
    np.save(ANSWERS, np.float32([answers(seed) for seed in SEEDS]))
