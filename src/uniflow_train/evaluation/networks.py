"""The predictor that suits a network."""

from uniflow_core.models.network import Network
from uniflow_core.models.paper.common import PaperNetwork
from uniflow_core.models.paper.model import set_range
from uniflow_core.models.registry import ARCHITECTURES, architecture_of
from uniflow_train.evaluation.paper_predictor import PaperPredictor
from uniflow_train.evaluation.predictors import ModelPredictor, Predictor


def predictor_for(network: Network, range_m: float = 0.0) -> Predictor:
    """Feed a network in evaluation mode as it was trained. A range of 0 is its own."""
    if isinstance(network, PaperNetwork):
        set_range(network, range_m)
        return PaperPredictor(network)
    return ModelPredictor(ARCHITECTURES[architecture_of(network.config)].model(network, range_m))
