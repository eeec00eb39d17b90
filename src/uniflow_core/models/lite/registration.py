"""Learned registration: networks choose a start and weigh the matches, and least squares moves the object."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from uniflow_core.models.lite.config import WIDTH
from uniflow_core.models.lite.matching import RESIDUALS
from uniflow_core.models.lite.search import IS_NEAR_GUESS, START_FEATURES
from uniflow_core.ops.transfer import constant


class MatchTensors(NamedTuple):
    """`Matches` on the network's device, always for two earlier sweeps."""

    features: Tensor
    jacobian: Tensor
    residual_m: Tensor


class Probes(NamedTuple):
    """What stays the same through the steps, for O objects and their P probes."""

    owner: Tensor
    """(P,)."""
    sizes: Tensor
    """(O, 1)."""
    guess: Tensor
    """(O, 3): a motion that acts as a prior."""
    sigma_m: Tensor
    """(O, 1)."""
    has_older: Tensor
    """(O, 1): 1 if there is a second earlier sweep to match against, else 0."""

    def total(self, values: Tensor) -> Tensor:
        """Sum (P, F) values over each object."""
        return values.new_zeros(len(self.sizes), values.shape[1]).index_add(0, self.owner, values)


class Evidence(nn.Module):
    """Reads matches into features of each match, and of each object."""

    def __init__(self, match_features: int) -> None:
        super().__init__()
        self.read = nn.Linear(match_features, WIDTH)
        self.think = nn.Linear(WIDTH, WIDTH)
        self.summarise = nn.Sequential(nn.Linear(3 * WIDTH + 5, WIDTH), nn.ReLU())

    def forward(
        self, matches: MatchTensors, motion: Tensor, probes: Probes, context: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take (R, P, WIDTH) context and (O, WIDTH) state, and return the next of each."""
        features = matches.features[..., : self.read.in_features]
        hidden = torch.relu(self.think(torch.relu(self.read(features) + context)))
        previous, older = (probes.total(each) / probes.sizes for each in hidden.unbind())
        lengths = torch.stack([motion[:, :2], (motion - probes.guess)[:, :2], probes.guess[:, :2]], 1).norm(dim=2)
        scalars = torch.cat([lengths + 0.02, probes.sigma_m, probes.sizes / 200], 1).log() / 2 + 1
        return hidden, state + self.summarise(torch.cat([previous, older * probes.has_older, state, scalars], 1))


class Choice(nn.Module):
    """Scores each object's starting points against one another."""

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Linear(2 * START_FEATURES, WIDTH)
        self.recall = nn.Linear(WIDTH, WIDTH, bias=False)
        self.score = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1, bias=False))

    def forward(self, features: Tensor, state: Tensor) -> Tensor:
        """Return (O, STARTS) logits. A start that was not sought has no features, and is never chosen."""
        hidden = self.read(torch.cat([features, 2 * (features - features[:, :1])], 2)) + self.recall(state)[:, None]
        return (self.score(hidden)[..., 0] + 2 * features[..., IS_NEAR_GUESS]).masked_fill(~features.any(2), -1e4)


class Step(nn.Module):
    """Improves every object's motion once."""

    def __init__(self, match_features: int) -> None:
        super().__init__()
        self.evidence = Evidence(match_features)
        self.advise = nn.Linear(WIDTH, WIDTH + 2)
        self.weigh = nn.Linear(WIDTH, 2 * (1 + RESIDUALS))
        for layer in (self.advise, self.weigh):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(
        self, matches: MatchTensors, motion: Tensor, probes: Probes, context: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the next (O, 3) motion and (O, WIDTH) state."""
        hidden, state = self.evidence(matches, motion, probes, context, state)
        advice = self.advise(state)
        outputs = self.weigh(torch.relu(hidden + advice[:, :WIDTH].index_select(0, probes.owner)))
        outputs = outputs.unflatten(2, (2, 1 + RESIDUALS))
        jacobian = matches.jacobian
        residual_m = ((outputs[..., 1:] + 0.6) * matches.residual_m).sum(3, keepdim=True)
        weighted = jacobian * _positive(outputs[..., :1])
        products = weighted[..., None] * torch.cat([jacobian, residual_m], 3)[..., None, :]
        equations = probes.total(products.sum((0, 2)).flatten(1)).view(-1, 3, 4)
        pull = _positive(advice.index_select(1, constant((WIDTH, WIDTH, WIDTH + 1), motion.device)))
        pull = pull * constant((3.0, 3.0, 100.0), motion.device, motion.dtype)
        matrix = equations[..., :3] + torch.diag_embed(pull + 1e-4 * equations[..., :3].diagonal(0, 1, 2))
        wanted = equations[..., 3] + pull * (probes.guess - motion)
        return motion + torch.linalg.solve_ex(matrix, wanted).result, state  # Positive definite, so unchecked.


def _positive(raw: Tensor) -> Tensor:
    return torch.exp(5 * torch.tanh(raw / 5))
