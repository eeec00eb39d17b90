"""The network that a run starts from."""

from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, distributed, nn

from uniflow_core.common.errors import UniflowError
from uniflow_core.models.network import Network
from uniflow_core.models.registry import ARCHITECTURES, architecture_of
from uniflow_core.models.weights import load_weights
from uniflow_core.ops.sparse.conv import Norm
from uniflow_train.training.config import TrainConfig
from uniflow_train.training.objectives.objective import objective_for


def initial_network(config: TrainConfig) -> Network:
    """Return a fresh network, or the one to fine-tune, which gains the optional parts that the configuration has."""
    if config.initial_weights is None:
        return _fresh(config.model)
    trained = load_weights(config.initial_weights).network
    found = architecture_of(trained.config)
    if "architecture" in config.model_fields_set and found != config.architecture:
        raise UniflowError(f"{config.initial_weights} is a {found} model: set `architecture` to that, or leave it out")
    wanted = [name for name in objective_for(trained.config).optional_parts if getattr(config.model, name, False)]
    shape = trained.config.model_copy(update=dict.fromkeys(wanted, True))
    if shape == trained.config:
        return trained
    network = _fresh(shape)
    grown = network.state_dict()
    for name, tensor in trained.state_dict().items():  # A layer's new inputs come last, and count for nothing at first.
        grown[name].zero_()[tuple(map(slice, tensor.shape))] = tensor
    return network


def _fresh(shape: BaseModel) -> Network:
    network = ARCHITECTURES[architecture_of(shape)].network(shape)
    objective_for(shape).initialise(network)
    return network


def hasten_norms(network: nn.Module, step: int) -> None:
    """Let a fresh network's running statistics span only a fifth of its steps, while that is less than they would.

    Otherwise a network that has had under some hundred steps gives nonsense in evaluation.
    """
    for layer in network.modules():
        if isinstance(layer, Norm):
            layer.momentum = max(layer.settled_momentum, min(1, 5 / (step + 1)))


def synchronise_norms(network: nn.Module) -> None:
    """Make every norm take its batch statistics over all the processes."""
    for layer in network.modules():
        if isinstance(layer, Norm):
            layer.__class__ = _SharedNorm


class _SharedNorm(Norm):
    """PyTorch's own needs CUDA. Every process must call this equally often, so it also takes no rows at all."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        input = input.float()
        if len(input):
            variance, mean = (each.double() for each in torch.var_mean(input, 0, correction=0))
        else:
            variance = mean = input.sum(0).double()
        sums = _Sum.apply(len(input) * torch.stack([torch.ones_like(mean), mean, variance + mean.square()]))  # type: ignore[no-untyped-call]
        count = sums[0].detach()
        mean = sums[1] / count.clamp(min=1)
        variance = (sums[2] / count.clamp(min=1) - mean.square()).clamp(min=0)
        assert self.running_mean is not None
        assert self.running_var is not None
        with torch.no_grad():
            momentum = (count > 1) * self.momentum
            self.running_mean.lerp_(mean.float(), momentum.float())
            self.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).float(), momentum.float())
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul((self.bias - mean * scale).float(), input, scale.float())


class _Sum(torch.autograd.Function):
    """A sum over the processes, whose gradient is summed over them too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(ctx, gradient)
