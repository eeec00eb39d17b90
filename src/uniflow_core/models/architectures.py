"""Every architecture that a weights file can name. A new network needs one line here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel
from torch import nn

from uniflow_core.models.lite.network import Lite, LiteConfig
from uniflow_core.models.lite.runner import LiteRunner
from uniflow_core.models.paper.deltaflow import DeltaFlow, DeltaFlowConfig
from uniflow_core.models.paper.flow4d import Flow4D, Flow4DConfig
from uniflow_core.models.paper.runner import PaperRunner
from uniflow_core.models.paper.ssf import Ssf, SsfConfig
from uniflow_core.models.runner import Runner


class Architecture(NamedTuple):
    """A network, the model of its `config`, and what runs it on sweeps, given a range or 0 for its own."""

    network: type[nn.Module]
    config: type[BaseModel]
    runner: Callable[[Any, float], Runner]


ARCHITECTURES = {
    "lite": Architecture(Lite, LiteConfig, LiteRunner),
    "ssf": Architecture(Ssf, SsfConfig, PaperRunner),
    "flow4d": Architecture(Flow4D, Flow4DConfig, PaperRunner),
    "deltaflow": Architecture(DeltaFlow, DeltaFlowConfig, PaperRunner),
}


def architecture_of(network: nn.Module) -> str:
    """Return a network's name in weights files."""
    return next(name for name, architecture in ARCHITECTURES.items() if type(network) is architecture.network)
