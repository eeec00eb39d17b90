"""What training needs to know of a network. `Architecture.objective` names a subclass of this."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pydantic import BaseModel
from torch import Tensor

from uniflow_core.models.network import Network
from uniflow_core.models.registry import ARCHITECTURES, architecture_of
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation


class LossSettings(NamedTuple):
    """The training configuration's keys of these names. An objective reads those that apply to it."""

    loss: str = "deflow"
    mask_invalid: bool = True
    semantic_weight: float = 1.0


@dataclass
class Sample:
    """One input with its truth. Each objective adds its own fields."""

    name: str
    """Its scene and sweep, for error messages."""


ConfigT = TypeVar("ConfigT", bound=BaseModel)
NetworkT = TypeVar("NetworkT", bound=Network)
SampleT = TypeVar("SampleT", bound=Sample)


class Objective(ABC, Generic[ConfigT, NetworkT, SampleT]):
    """A network's samples and loss. It is sent to the loader's processes, so it holds no weights."""

    sums_batch: ClassVar[bool] = False
    """Whether a batch's loss is the sum of its samples', and not their mean."""
    optional_parts: ClassVar[tuple[str, ...]] = ()
    """The flags of the network's config that fine-tuning may switch on."""

    def __init__(self, config: ConfigT) -> None:
        self.config = config

    @property
    @abstractmethod
    def history(self) -> int:
        """How many sweeps a sample reads besides the labelled one, at most."""

    @abstractmethod
    def sample(self, scene: Scene, index: int, history: int, variation: Variation) -> SampleT:
        """Return the input and the truth for a labelled sweep."""

    @abstractmethod
    def losses(self, network: NetworkT, batch: Sequence[SampleT], settings: LossSettings) -> list[Mapping[str, Tensor]]:
        """Run the network, and return each sample's terms by name, already weighted."""

    def initialise(self, network: NetworkT) -> None:
        """Set a fresh network's weights, if its layers' own defaults will not do."""

    def warning(self, scene: Scene) -> str:
        """Say what makes a store with this scene unsuitable, if anything does, to follow the store's path."""
        return ""


def objective_for(config: BaseModel) -> Objective[Any, Any, Any]:
    """Return the objective that is registered with the network that has this `config`."""
    return pkgutil.resolve_name(ARCHITECTURES[architecture_of(config)].objective)(config)
