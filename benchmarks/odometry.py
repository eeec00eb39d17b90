"""How far the poses drift without TF, beside KISS-ICP's alone at its default settings.

python benchmarks/odometry.py BAG

BAG has /points, and TF to compare with. `predict` is given only the clouds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from kiss_icp.config import load_config
from kiss_icp.kiss_icp import KissICP
from scipy.spatial.transform import Rotation

import commands
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.ops.se3 import invert
from uniflow_train.recordings.reader import open_bag
from uniflow_train.recordings.writer import create_bag


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bag", type=Path)
    source, config = parser.parse_args().bag, load_config(None)
    config.data.deskew, config.registration.max_num_threads = False, 1
    kiss, transforms, truth, alone = KissICP(config), TransformBuffer(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with open_bag(source) as bag, create_bag(folder / "clouds") as clouds:
            for record in bag.read({"/points", *bag.transform_topics("/points")}):
                if record.topic != "/points":
                    transforms.add(record.message, record.topic == "/tf_static")
                    continue
                cloud = Cloud.from_message(record.message)
                clouds.write_cloud("/points", record.time_ns, cloud)
                truth.append(transforms.lookup("odom", cloud.frame_id, cloud.stamp_ns))
                kiss.register_frame(cloud.columns("x", "y", "z").astype(float), np.empty(0))
                alone.append(kiss.last_pose)
        commands.run("predict", folder / "clouds", "-o", folder / "flow")
        commands.run("export", folder / "flow", "-o", folder / "files")
        ours = [np.vstack([row.reshape(3, 4), (0, 0, 0, 1)]) for row in np.loadtxt(folder / "files/poses.txt")]
    driven_m = np.linalg.norm(np.diff(np.array(truth)[:, :3, 3], axis=0), axis=1).sum()
    print(f"{len(truth)} sweeps, {driven_m:.1f} m")
    for name, poses in (("predict", ours), ("KISS-ICP", alone)):
        error = invert(invert(truth[0]) @ truth[-1]) @ invert(poses[0]) @ poses[-1]
        off_m, off_deg = np.linalg.norm(error[:3, 3]), np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude())
        print(
            f"{name:9} ends {off_m:.2f} m off ({off_m / driven_m:.2%}), {error[2, 3]:+.2f} in z, and {off_deg:.2f} deg"
        )


if __name__ == "__main__":
    main()
