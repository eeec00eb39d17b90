"""Every network that a weights file can name, and every method that needs none. A new one needs one line here.

A class or function may be given as `module:name`, and is then imported on first use. That keeps PyTorch optional.
"""

import pkgutil
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel

from uniflow_core.common.arrays import Arrays
from uniflow_core.common.errors import needing_networks
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.models.lite.config import LiteConfig, weight_shapes
from uniflow_core.models.lite.model import LiteModel

if TYPE_CHECKING:
    from uniflow_core.models.network import Network

Method = Callable[[EstimatorSettings], FlowModel]
RunNetwork = Callable[[Any, float], FlowModel]

_PACKAGE = "uniflow_core.models"


class Compiled(NamedTuple):
    """The form of a network that runs on the CPU without PyTorch."""

    shapes: Callable[[Any], dict[str, tuple[int, ...]]]
    """From its config to the arrays that its weights must hold."""
    model: Callable[[Any, Arrays, float], FlowModel]
    """Takes the config, those arrays, and a range or 0 for its own."""


class Architecture:
    """All that is known of a kind of network."""

    def __init__(
        self,
        network: "type[Network] | str",
        config: type[BaseModel] | str,
        model: RunNetwork | str,
        objective: str,
        compiled: Compiled | None = None,
    ) -> None:
        self._network = network
        self._config = config
        self._model = model
        self.objective = objective
        """Its samples and loss, as `module:Class`. Only training and evaluation import that."""
        self.compiled = compiled

    @property
    def network(self) -> "Callable[[Any], Network]":
        """Builds the PyTorch module from a config."""
        return _imported(self._network, "this network")

    @property
    def config(self) -> type[BaseModel]:
        """Describes its shape."""
        return _imported(self._config, "this network")

    @property
    def model(self) -> RunNetwork:
        """Runs the PyTorch module on sweeps, given a range or 0 for its own."""
        return _imported(self._model, "this network")


def _paper(module: str, name: str) -> Architecture:
    network = f"{_PACKAGE}.paper.{module}:{name}"
    objective = "uniflow_train.training.objectives.paper:PaperObjective"
    return Architecture(network, f"{network}Config", f"{_PACKAGE}.paper.model:PaperModel", objective)


DEFAULT_ARCHITECTURE = "lite"
ARCHITECTURES = {
    "lite": Architecture(
        f"{_PACKAGE}.lite.network:Lite",
        LiteConfig,
        f"{_PACKAGE}.lite.on_device:lite_model",
        "uniflow_train.training.objectives.lite:LiteObjective",
        Compiled(weight_shapes, LiteModel),
    ),
    "ssf": _paper("ssf", "Ssf"),
    "flow4d": _paper("flow4d", "Flow4D"),
    "deltaflow": _paper("deltaflow", "DeltaFlow"),
    "deflow": _paper("deflow", "DeFlow"),
}

METHODS: dict[str, Method | str] = {
    "icp-flow": f"{_PACKAGE}.baselines.icp_flow:IcpFlow",
    "nsfp": f"{_PACKAGE}.baselines.nsfp:Nsfp",
    "fastnsf": f"{_PACKAGE}.baselines.nsfp:FastNsf",
}
"""Methods without weights, by the name that the `model` setting takes: in lower case, with dashes.

One that cannot keep up with a sensor gives the reason as `why_not_live`, and the node refuses it.
"""


def architecture_of(config: BaseModel) -> str:
    """Return the name in weights files of the network that has this `config`."""
    return next(name for name, architecture in ARCHITECTURES.items() if type(config) is architecture.config)


def find_method(name: str) -> Method | None:
    """Return the method without weights of that name, however it is spelt, if there is one."""
    letters = re.sub(r"[\s_-]", "", name.lower())
    return next((_imported(method, own) for own, method in METHODS.items() if own.replace("-", "") == letters), None)


def why_not_live(model: str) -> str:
    """Say why a `model` cannot keep up with a sensor on any machine; empty if it may."""
    return getattr(find_method(model), "why_not_live", "")


def _imported(entry: object, purpose: str) -> Any:
    with needing_networks(purpose):
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
