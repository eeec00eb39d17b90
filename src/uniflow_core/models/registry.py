"""Every network that a weights file can name, and every method that needs none. A new one needs one line here."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.baselines.icp_flow import IcpFlow
from uniflow_core.models.baselines.nsfp import FastNsf, Nsfp
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.models.lite.model import LiteModel
from uniflow_core.models.lite.network import Lite, LiteConfig
from uniflow_core.models.network import Network
from uniflow_core.models.paper.deflow import DeFlow, DeFlowConfig
from uniflow_core.models.paper.deltaflow import DeltaFlow, DeltaFlowConfig
from uniflow_core.models.paper.flow4d import Flow4D, Flow4DConfig
from uniflow_core.models.paper.model import PaperModel
from uniflow_core.models.paper.ssf import Ssf, SsfConfig

NetworkT = TypeVar("NetworkT", bound=Network)

_LITE_OBJECTIVE = "uniflow_train.training.objectives.lite:LiteObjective"
_PAPER_OBJECTIVE = "uniflow_train.training.objectives.paper:PaperObjective"


@dataclass(frozen=True)
class Architecture(Generic[NetworkT]):
    """All that is known of a kind of network."""

    network: type[NetworkT]
    config: type[BaseModel]
    model: Callable[[NetworkT, float], FlowModel]
    """Runs it on sweeps, given a range or 0 for its own."""
    objective: str
    """Its samples and loss, as `module:Class`. Only training and evaluation import that, so the node needs neither."""


DEFAULT_ARCHITECTURE = "lite"
ARCHITECTURES: dict[str, Architecture[Any]] = {
    "lite": Architecture(Lite, LiteConfig, LiteModel, _LITE_OBJECTIVE),
    "ssf": Architecture(Ssf, SsfConfig, PaperModel, _PAPER_OBJECTIVE),
    "flow4d": Architecture(Flow4D, Flow4DConfig, PaperModel, _PAPER_OBJECTIVE),
    "deltaflow": Architecture(DeltaFlow, DeltaFlowConfig, PaperModel, _PAPER_OBJECTIVE),
    "deflow": Architecture(DeFlow, DeFlowConfig, PaperModel, _PAPER_OBJECTIVE),
}

METHODS: dict[str, Callable[[EstimatorSettings], FlowModel]] = {
    "icp-flow": IcpFlow,
    "nsfp": Nsfp,
    "fastnsf": FastNsf,
}
"""Methods without weights, by the name that the `model` setting takes: in lower case, with dashes.

One that cannot keep up with a sensor gives the reason as `why_not_live`, and the node refuses it.
"""


def architecture_of(config: BaseModel) -> str:
    """Return the name in weights files of the network that has this `config`."""
    return next(name for name, architecture in ARCHITECTURES.items() if type(config) is architecture.config)


def find_method(name: str) -> Callable[[EstimatorSettings], FlowModel] | None:
    """Return the method without weights of that name, however it is spelt, if there is one."""
    letters = re.sub(r"[\s_-]", "", name.lower())
    return next((method for own, method in METHODS.items() if own.replace("-", "") == letters), None)


def why_not_live(model: str) -> str:
    """Say why a `model` cannot keep up with a sensor on any machine; empty if it may."""
    return getattr(find_method(model), "why_not_live", "")
