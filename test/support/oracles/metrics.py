"""Print what av2 and the bucketed package make of some cases, each a pickled list of sweeps, as JSON."""

import contextlib
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from av2.evaluation.scene_flow import constants
from av2.evaluation.scene_flow import eval as av2
from bucketed_scene_flow_eval.datasets.argoverse2 import av2_metacategories as groups
from bucketed_scene_flow_eval.datasets.argoverse2.argoverse_scene_flow import CATEGORY_MAP
from bucketed_scene_flow_eval.datastructures import PointCloud
from bucketed_scene_flow_eval.eval import BucketedEPEEvaluator, ThreeWayEPEEvaluator


def by_av2(sweeps):
    frames = []
    for sweep in sweeps:
        own = {name: values[(np.abs(sweep["xyz"][:, :2]) <= 50).all(1)] for name, values in sweep.items()}
        is_dynamic, is_called = (np.linalg.norm(own[name] - own["rigid"], axis=1) >= 0.05 for name in ("true", "found"))
        is_close, breakdown = (np.abs(own["xyz"][:, :2]) <= 35).all(1), constants.FOREGROUND_BACKGROUND_BREAKDOWN
        truth = (own["true"], own["category"], is_dynamic, is_close, own["is_valid"])
        frames.append(pd.DataFrame(av2.compute_metrics(own["found"], is_called, *truth, breakdown)))
    return av2.results_to_dict(pd.concat(frames))


def by_package(sweeps, kind, lookup):
    with tempfile.TemporaryDirectory() as folder:
        evaluator = kind(class_id_to_name=CATEGORY_MAP, meta_class_lookup=lookup, output_path=Path(folder))
        for sweep in sweeps:
            own = {name: values[sweep["is_valid"]] for name, values in sweep.items()}
            flows = (own["true"] - own["rigid"], own["found"] - own["rigid"])
            result = evaluator._build_eval_frame_results(PointCloud(own["xyz"]), own["category"] - 1, *flows)
            evaluator.eval_frame_results.append(result)
        return evaluator.compute_results(save_results=False)


def score(case):
    sweeps = [{name: np.array(values) for name, values in sweep.items()} for sweep in case]
    return {
        "av2": by_av2(sweeps),
        "bucketed": by_package(sweeps, BucketedEPEEvaluator, groups.BUCKETED_METACATAGORIES),
        "three_way": by_package(sweeps, ThreeWayEPEEvaluator, groups.THREEWAY_EPE_METACATAGORIES),
    }


with contextlib.redirect_stdout(sys.stderr):
    results = [score(case) for case in pickle.loads(Path(sys.argv[1]).read_bytes())]
json.dump(results, sys.stdout)
