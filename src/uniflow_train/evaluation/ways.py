"""The ways in which flow comes to be scored. Figures from different ways answer different questions."""

from uniflow_train.evaluation.live import LivePredictor
from uniflow_train.evaluation.predictions import Predictions
from uniflow_train.evaluation.predictors import ModelPredictor, Predictor, ego_motion

WAYS = {
    "backwards": "Run backwards in time, as it looks back and labels look ahead",
    "forwards": "Run forwards in time, seeing the next sweep, without the tracker",
    "live": "Run as the node does, forwards in time with its tracker; what that leaves out counts as static",
    "total": "Not run, but read as total flow",
    "residual": "Not run, but read as flow without ego motion",
    "none": "Not run, as it says that nothing moves",
}
"""By their names in the JSON file."""


def way_of(predictor: Predictor) -> str:
    """Return a predictor's key in WAYS."""
    if isinstance(predictor, Predictions):
        return "total" if predictor.is_total else "residual"
    if isinstance(predictor, LivePredictor):
        return "live"
    if predictor is ego_motion:
        return "none"
    return "backwards" if isinstance(predictor, ModelPredictor) else "forwards"
