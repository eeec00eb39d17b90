"""Opening a model on a device that works."""

from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.models.loading import Runtime, open_model


def open_checked_model(settings: EstimatorSettings) -> tuple[FlowModel, Runtime]:
    """Open the model that the settings name."""
    return open_model(settings)
