"""The flow vectors of image datasets: Middlebury .flo files, KITTI's flow PNGs, and keypoint pairs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import png

from uniflow_core.common.arrays import Array, Float32
from uniflow_core.common.errors import UniflowError
from uniflow_train.coverage import keypoints
from uniflow_train.coverage.vectors import Frame
from uniflow_train.progress import progress
from uniflow_train.recordings.damage import parsing

SUFFIXES = (".flo", ".csv", ".tsv", ".npy", ".npz", ".png")

_FLO_TAG = b"PIEH"
_FLO_UNKNOWN = 1e9
_KITTI_ZERO = 2**15
_KITTI_STEPS = 64


def find_files(path: Path) -> list[Path]:
    """Return a file, or a folder's annotations at any depth. Beside other annotations, PNGs are the pictures."""
    found = [
        each for each in ([path] if path.is_file() else sorted(path.rglob("[!.]*"))) if each.suffix.lower() in SUFFIXES
    ]
    return [each for each in found if each.suffix.lower() != ".png"] or found


def image_frames(files: list[Path], size: tuple[int, int] | None) -> Iterator[Frame]:
    """Yield each image pair's vectors. Folders are the scenes if there are several; else files, or a table's own."""
    is_by_folder = len({path.parent for path in files}) > 1
    for path in progress(files, "Reading images"):
        scene = str(path.parent if is_by_folder else path)
        with parsing(path, "save it again, or move it away", "cannot be read"):
            if path.suffix.lower() in (".flo", ".png"):
                yield Frame(scene, _dense(_read_flo(path) if path.suffix.lower() == ".flo" else _read_kitti(path)))
                continue
            for own, pairs in keypoints.read_pairs(path, size):
                yield Frame(scene if is_by_folder else f"{scene}:{own}", _rows(*np.split(pairs, 4, axis=1)))


def _rows(start: Array, end: Array, start_size: Array, end_size: Array) -> Float32:
    """Put each end, in pixels from its image's corner, into the units of that image's central square."""
    start, end = (
        (2 * at - size) / size.min(axis=-1, keepdims=True) for at, size in ((start, start_size), (end, end_size))
    )
    return np.hstack([start, end - start]).astype(np.float32)


def _dense(flow: Float32) -> Float32:
    """Anchor each of an (H, W, 2) field's vectors at its pixel's centre."""
    height, width, _ = flow.shape
    start = np.mgrid[:height, :width][::-1].reshape(2, -1).T + 0.5
    size = np.array([width, height])
    return _rows(start, start + flow.reshape(-1, 2), size, size)


def _read_flo(path: Path) -> Float32:
    data = path.read_bytes()
    if data[:4] != _FLO_TAG:
        raise ValueError("it does not start as a .flo file does")
    width, height = np.frombuffer(data, "<i4", 2, 4)
    flow = np.frombuffer(data, "<f4", offset=12).reshape(height, width, 2)
    return np.where(np.abs(flow) < _FLO_UNKNOWN, flow, np.nan)


def _read_kitti(path: Path) -> Float32:
    """Pillow would cut the channels to eight bits."""
    width, height, lines, about = png.Reader(bytes=path.read_bytes()).read()
    if (about["bitdepth"], about["planes"]) != (16, 3):
        raise UniflowError(
            f"{path} is not a KITTI flow PNG, with three 16-bit channels: give a folder such as flow_occ"
        )
    pixels = np.array([np.asarray(line, np.float32) for line in lines]).reshape(height, width, 3)
    return np.where(pixels[..., 2:] > 0, (pixels[..., :2] - _KITTI_ZERO) / _KITTI_STEPS, np.nan)
