"""What a bag, a store or a weights file holds, and what this installation will run on."""

import importlib.metadata
import json
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from uniflow_core import __version__
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_train.recordings.folders import scan_files
from uniflow_train.recordings.messages import CLOUD, TF
from uniflow_train.recordings.reader import Record, open_bag
from uniflow_train.results.map_files import describe_map, is_grid_file, is_point_file

Rows = list[tuple[str, object]]

_TF_MESSAGES_READ = 1000


def describe(path: Path | None, warn: Callable[[str], None]) -> Rows:
    """Return labelled facts about a path, or about the installation."""
    if path is None:
        return _installation()
    if path.suffix.lower() in (".safetensors", ".ckpt", ".pt", ".pth"):
        return _weights(path)
    if not path.exists():
        return _method(path)
    if is_point_file(path) or is_grid_file(path):
        return describe_map(path, warn)
    is_scene = path.suffix.lower() == ".h5"
    is_bag = (path / "metadata.yaml").exists()
    if is_scene or any(path.glob("*.h5")) or (not is_bag and any(path.glob("*/*.h5"))):
        from uniflow_train.stores.summary import summarise  # Needs the `train` extra, which bags do not.

        return summarise(path)
    if files := scan_files(path, warn):
        return [("scans", f"{len(files):,} in {files[0].parent}, such as {files[0].name}")]
    return _bag(path, warn)


def _installation() -> Rows:
    import numba

    from uniflow_core.common.devices import has_torch, resolve_device
    from uniflow_core.models.loading import find_backend
    from uniflow_core.models.weights import DEFAULT_WEIGHTS

    device = resolve_device("auto")
    return [
        ("uniflow_ros", __version__),
        ("python", f"{platform.python_version()} at {sys.executable}"),
        ("torch", importlib.metadata.version("torch") if has_torch() else "absent; the `networks` extra brings it"),
        *((name, importlib.metadata.version(name)) for name in ("numpy", "numba", "rosbags")),
        ("device", device),
        ("backend", find_backend("auto", device)),
        ("threads", numba.get_num_threads()),
        ("model", DEFAULT_WEIGHTS),
    ]


def _weights(path: Path) -> Rows:
    from uniflow_core.models.registry import ARCHITECTURES, architecture_of
    from uniflow_core.models.weights import load_weights

    model = load_weights(path)
    name = architecture_of(model.config)
    if ARCHITECTURES[name].compiled:
        parameters = sum(array.size for array in model.arrays.values())
    else:  # Its file also holds the norms' statistics.
        parameters = sum(tensor.numel() for tensor in model.network.parameters())
    return [
        ("architecture", name),
        ("parameters", f"{parameters:,}"),
        *model.config.model_dump().items(),
        *((f"training {key}", json.dumps(value)) for key, value in model.training.items()),
    ]


def _method(name: Path) -> Rows:
    from uniflow_core.models.registry import find_method, why_not_live

    if not (method := find_method(str(name))):
        raise UniflowError(f"{name} does not exist: give a bag, a store, a scene or a weights file")
    cause = why_not_live(str(name))
    return [
        ("method", getattr(method, "summary", name)),
        ("weights", "none"),
        ("in the node", f"refused, as {cause}" if cause else "runs"),
    ]


def _bag(path: Path, warn: Callable[[str], None]) -> Rows:
    with open_bag(path, warn) as bag:
        rows: Rows = [("duration", f"{bag.duration_s:.2f} s")]
        for name, topic in sorted(bag.topics.items()):
            rows.append((name, f"{topic.messages:,} x {topic.kind}"))
            if topic.kind == CLOUD:
                rows += [("", line) for record in islice(bag.read([name]), 1) for line in _first_cloud(record)]
            elif topic.kind == TF:
                links = set()
                for record in islice(bag.read([name]), _TF_MESSAGES_READ):
                    with suppress(UniflowError):
                        links |= {(each.header.frame_id, each.child_frame_id) for each in record.message.transforms}
                rows += [("", f"{parent} -> {child}") for parent, child in sorted(links)]
    return rows


def _first_cloud(record: Record) -> list[str]:
    lines = []
    try:
        message = record.message
        fields = " ".join(field.name for field in message.fields)
        lines.append(f"first: {message.height} x {message.width} in {message.header.frame_id}; {fields}")
        Cloud.from_message(message)
    except UniflowError as error:
        lines.append(f"unusable: {error}")
    return lines
