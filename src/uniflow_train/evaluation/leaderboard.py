"""Archives for the scene-flow leaderboards."""

import io
import json
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa
from pyarrow import feather

from uniflow_core.common.errors import UniflowError
from uniflow_core.ops.se3 import pose_flow
from uniflow_train.evaluation.metrics import DYNAMIC_M
from uniflow_train.evaluation.predictors import Predictor
from uniflow_train.evaluation.sweeps import Options, SweepRef, estimates, scored_sweeps
from uniflow_train.progress import progress
from uniflow_train.stores.index import SCORED, read_index
from uniflow_train.stores.store import Scene, scene_paths

_EVERY = 5  # Version 2 scores these sweeps of each log, from its first.


def submitted_sweeps(store: Path, version: int) -> list[SweepRef]:
    """List the sweeps that a leaderboard wants. They need no labels."""
    if version == 2:
        refs = []
        for path in scene_paths(store):
            with Scene(path) as scene:
                refs += [SweepRef(path, index) for index in range(0, len(scene) - 1, _EVERY)]
        return refs
    refs = scored_sweeps(store, Options(), needs_labels=False)
    _check_has_listed_scenes(store)
    with Scene(refs[0].path) as scene:
        if version == 1 and not scene.has(refs[0].number, "eval_mask"):
            raise UniflowError(f"{store} has no official masks, which version 1 needs: convert it with --masks")
    return refs


def _check_has_listed_scenes(store: Path) -> None:
    """A download that broke off would otherwise give an archive that looks whole."""
    if not (store / SCORED).exists():
        return
    listed = {scene for scene, _ in read_index(store / SCORED)}
    if absent := sorted(listed - {path.stem for path in scene_paths(store)}):
        raise UniflowError(
            f"{store} lacks {len(absent):,} of the {len(listed):,} scenes in its {SCORED}, such as {absent[0]}.h5: "
            "a submission needs them all, so complete the download"
        )


def write_archive(path: Path, predictor: Predictor, refs: list[SweepRef], version: int, is_supervised: bool) -> None:
    """Write one Feather file per sweep."""
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        if version == 2:
            archive.writestr("metadata.json", json.dumps({"Is Supervised?": is_supervised}))
        results = estimates(predictor, progress(refs, "Writing the archive"), Options())
        for scene, index, xyz, estimate in results:
            next_from_this = scene.next_from_this(index)
            flow_m = estimate.flow_m @ next_from_this[:3, :3].T
            flags = {}
            name = scene.keys[index]
            if version == 1:
                mask = scene.eval_mask(index)
                flags = {"is_dynamic": np.linalg.norm(flow_m[mask], axis=1) >= DYNAMIC_M}
                flow_m = (flow_m + pose_flow(next_from_this, xyz))[mask]
            elif version == 2:
                flags = {"is_valid": np.ones(len(xyz), bool)}
                name = f"{index:010d}"
            columns = {
                f"flow_t{axis}_m": values.astype(np.float16) for axis, values in zip("xyz", flow_m.T, strict=True)
            }
            buffer = io.BytesIO()
            feather.write_feather(pa.table(columns | flags), buffer)
            archive.writestr(f"{scene.name}/{name}.feather", buffer.getvalue())
