"""The predictor that suits a model."""

from uniflow_core.common.errors import UniflowError
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.models.network import Network
from uniflow_core.models.paper.model import PaperModel
from uniflow_core.models.registry import ARCHITECTURES, architecture_of
from uniflow_train.evaluation.paper_predictor import PaperPredictor
from uniflow_train.evaluation.predictors import ModelPredictor, Predictor


def predictor_for(network: Network, range_m: float = 0.0) -> Predictor:
    """Feed a network in evaluation mode as it was trained. A range of 0 is its own."""
    return predictor_of(ARCHITECTURES[architecture_of(network.config)].model(network, range_m))


def predictor_of(model: FlowModel, has_weights: bool = True) -> Predictor:
    """The same, for a model that is ready to run."""
    if isinstance(model, PaperModel):
        return PaperPredictor(model.network)
    if model.spec.is_late:
        raise UniflowError("this model answers one sweep late, so it must run as in the node: pass --live")
    return ModelPredictor(model, has_weights)
