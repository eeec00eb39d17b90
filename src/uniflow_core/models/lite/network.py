"""The default network, from a window to the newest sweep's motion. docs/reference/model.md explains it.

This is the form that trains. `proposal` and `measurement` compute the same for inference, and a test holds them to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uniflow_core.models.flow_model import NO_FORECAST, Forecast
from uniflow_core.models.lite.batch import Batch, Cells, Groups
from uniflow_core.models.lite.config import HIDDEN, WIDTH, LiteConfig
from uniflow_core.models.lite.features import FEATURES, GUESSES, MEMORY_FEATURES, RAY_FEATURES, SHIFT, SIGMA, TO_CENTRE
from uniflow_core.models.lite.matching import BLIND_MATCH_FEATURES, MATCH_FEATURES
from uniflow_core.models.lite.registration import Choice, Evidence, MatchTensors, Probes, Step
from uniflow_core.models.lite.unet import UNet
from uniflow_core.models.network import Network
from uniflow_core.ops.pillars import BANDS
from uniflow_core.preprocess.prepared import FlatWindow

_OBJECTS_IN_TRAINING = 28  # Registration learns sooner than the U-Net, and costs as much.


@dataclass(frozen=True)
class Prediction:
    """For the newest sweeps' N points, one window after another, and the M of them that belong to an object.

    A shift leads from a point to where it was in the previous sweep, in x and y.
    """

    logit: Tensor
    """(N,): may the point be moving?"""
    cell: Tensor
    """(N,)."""
    hidden: Tensor
    """(C, HIDDEN)."""
    guesses: Tensor
    """(C, GUESSES)."""
    members: Tensor
    """(M,) rows among the N."""
    member_object: Tensor
    starts_m: Tensor
    """(O, STARTS, 2): the shifts that each object's registration could start from."""
    start_logits: Tensor
    shifts_m: Tensor
    """(steps, M, 2), after each step of registration."""
    gate: Tensor
    """(M,) logit: is the last shift nearer the truth than none?"""
    trust: Tensor | None
    """(M, 2) logits: the confidence in that shift, and in standing still."""


class Lite(Network):
    """Finds what may be moving, groups it into objects, and registers each against the earlier sweeps."""

    config: LiteConfig

    def __init__(self, config: LiteConfig) -> None:
        super().__init__()
        self.config = config
        # Memory's features come last in every layer's input, so that a trained network can grow them.
        rays, matched = (RAY_FEATURES, MATCH_FEATURES) if config.memory else (0, BLIND_MATCH_FEATURES)
        self.embed = nn.Linear(FEATURES + MEMORY_FEATURES * config.memory, HIDDEN)
        self.narrow = nn.Linear(HIDDEN, config.widths[0])
        self.unet = UNet(config.widths)
        self.widen = nn.Linear(config.widths[0], HIDDEN)
        self.recall = nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.head = nn.Linear(HIDDEN, BANDS + GUESSES)
        self.describe = nn.Linear(HIDDEN + 2 + rays, WIDTH)
        self.at_rest = Evidence(matched)
        self.choice = Choice()
        self.steps = nn.ModuleList(Step(matched) for _ in range(config.steps))
        self.verdict = Evidence(matched)
        self.gate_point = nn.Linear(HIDDEN + 2 + 2 * rays, WIDTH)
        self.gate_object = nn.Linear(WIDTH, WIDTH)
        self.gate = nn.Linear(WIDTH, 1)
        if config.confidence:
            self.trust = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 2))
        for layer in (self.embed, self.narrow):
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, window: FlatWindow, forecast: Forecast = NO_FORECAST) -> Prediction:
        """Estimate how the newest sweep's points moved since the previous sweep."""
        return self.predict([window], [forecast])

    def predict(self, windows: Sequence[FlatWindow], forecasts: Sequence[Forecast]) -> Prediction:
        """Do so for a batch of windows at once. None affects another's result."""
        batch = Batch(windows, self.head.weight.device)
        cells = batch.cells(forecasts, self.embed.in_features)
        proposal = self._propose(cells)
        with torch.autocast(self.head.weight.device.type, enabled=False):  # Least squares needs float32.
            return self._measure(batch, cells, *(each.float() for each in proposal))

    def _measure(self, batch: Batch, cells: Cells, hidden: Tensor, band_logits: Tensor, guesses: Tensor) -> Prediction:
        cell, logit = cells.cell, band_logits.flatten().index_select(0, cells.bin)
        groups = batch.groups(logit, guesses, _OBJECTS_IN_TRAINING if self.training else None)

        def point_features(rows: Tensor, rays: Tensor) -> Tensor:
            own = torch.stack([logit.detach()[rows] / 4, cells.height_m[rows].clamp(max=5) - 1], 1)
            return torch.cat([hidden.index_select(0, cell[rows]), own, *[rays] * self.config.memory], 1)

        context = self.describe(point_features(groups.probes, groups.probe_rays))
        start_logits, motions, state = self._register(batch, groups, context)
        members, owner, arm_m = groups.members, groups.member_object, groups.arm_m
        motions = motions.index_select(1, owner)
        shifts_m = motions[..., :2] + motions[..., 2:] * torch.stack([-arm_m[:, 1], arm_m[:, 0]], 1)
        judged = self.gate_point(point_features(members, batch.member_rays(shifts_m[-1])))
        judged = torch.relu(judged + self.gate_object(state).index_select(0, owner))
        verdicts = self.gate(judged)[:, 0], self.trust(judged) if self.config.confidence else None
        starts = groups.starts_m, start_logits
        return Prediction(logit, cell, hidden, guesses, members, owner, *starts, shifts_m, *verdicts)

    def _propose(self, cells: Cells) -> tuple[Tensor, Tensor, Tensor]:
        """Return each cell's features, its bands' logits, and its guesses."""
        embedded = torch.relu_(self.embed(cells.features))
        features = self.unet(torch.relu_(self.narrow(embedded)), cells.sites).float()
        hidden = torch.relu_(torch.addmm(self.widen(features), embedded, self.recall.weight.T))
        logits, guesses = self.head(hidden).float().split([BANDS, GUESSES], 1)
        shift, sigma, centre = guesses[:, SHIFT], guesses[:, SIGMA, None], guesses[:, TO_CENTRE]
        # Quadratic, to resolve a walker's centimetres and still reach a motorway's metres.
        shift_m = shift * (0.25 + 0.25 * shift.abs())
        return hidden, logits - 2, torch.cat([shift_m, 0.01 + 4 * torch.sigmoid(sigma - 2), centre], 1)

    def _register(self, batch: Batch, groups: Groups, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the starts' logits, (steps, O, 3) motions, and (O, WIDTH) evidence for and against the last."""

        def match(motion: Tensor) -> MatchTensors:
            return MatchTensors(*batch.match(motion))

        sizes, guess = groups.probe_counts[:, None], nn.functional.pad(groups.shift_m, (0, 1))
        probes = Probes(groups.probe_object, sizes, guess, groups.sigma_m[:, None], groups.has_older[:, None])
        rest = torch.zeros_like(guess)
        at_rest, state = self.at_rest(match(rest), rest, probes, context, probes.total(context) / sizes)
        context = context + at_rest
        start_logits = self.choice(groups.start_features, state)
        chosen = start_logits.argmax(1, keepdim=True)
        motion = nn.functional.pad(groups.starts_m.take_along_dim(chosen[..., None], 1)[:, 0], (0, 1))
        probes, motions = probes._replace(guess=torch.where(chosen == 0, guess, motion)), []
        for step in self.steps:
            motion, state = step(match(motion), motion, probes, context, state)
            motions.append(motion)
            motion = motion.detach()
        _, state = self.verdict(match(motion), motion, probes, context, state)
        return start_logits, torch.stack(motions), state
