"""What weights files and training need from any network."""

from pydantic import BaseModel
from torch import nn

from uniflow_core.common.arrays import Arrays


class Network(nn.Module):
    """A network that is built from its `config` alone, so that a weights file can describe it."""

    config: BaseModel

    def arrays(self) -> Arrays:
        """Return the present weights on the host. They may share its memory."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
