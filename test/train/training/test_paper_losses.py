"""The losses against their definitions, written out with loops."""

import numpy as np
import pytest
import torch

from uniflow_core.models.paper.common import PointFlow
from uniflow_train.training.objectives.objective import LossSettings
from uniflow_train.training.objectives.paper_losses import PaperSample, paper_losses

WEIGHTS = {0: 0.1, 1: 1.0, 2: 1.5, 3: 2.0, 4: 2.5}


def case(seed, count=300):
    rng = np.random.default_rng(seed)
    track = rng.integers(0, 9, count)
    flow_m = (rng.normal(size=(count, 3)) * rng.choice((0, 0.01, 0.04, 0.5), 9)[track, None]).astype(np.float32)
    group = np.where(rng.random(count) < 0.8, rng.integers(0, 6, 9)[track], rng.integers(0, 6, count)).astype(np.uint8)
    flow_m[:1] = np.nan
    rows = np.flatnonzero(rng.random(count) < 0.9)
    outputs = (
        torch.tensor(rng.normal(0, 0.3, (len(rows), n)), dtype=torch.float32, requires_grad=True) for n in (3, 5)
    )
    return PointFlow(torch.from_numpy(rows), *outputs), PaperSample(
        "", [], flow_m, rng.random(count) < 0.9, group, track
    )


def mean(values):
    return values.mean() if len(values) else 0


@pytest.mark.parametrize("seed", range(8))
def test_each_term_follows_its_formula(seed):
    result, sample = case(seed)
    config = LossSettings(loss="deltaflow", mask_invalid=seed % 2, semantic_weight=0.5)
    rows = result.rows.numpy()
    used = (rows > 0) & (sample.is_valid[rows] | (not config.mask_invalid))
    truth, group, track = (each[rows[used]] for each in (sample.flow_m, sample.group, sample.track_id))
    error, speed = (
        np.linalg.norm(result.flow_m.detach().numpy()[used] - truth, axis=1),
        np.linalg.norm(truth, axis=1) / 0.1,
    )
    bands, weighed = (speed < 0.4, (speed >= 0.4) & (speed <= 1), speed > 1), group % 5
    classes = sum(
        weight * gamma * mean(error[band & (weighed == number)])
        for number, weight in WEIGHTS.items()
        for gamma, band in zip((0.1, 0.4, 0.5), bands, strict=True)
    )
    instances = [
        WEIGHTS[np.bincount(weighed[own]).argmax()] * error[own].mean() * np.exp(error[own].mean())
        for own in (track == each for each in set(track))
        if speed[own].mean() > 0.4
    ]
    surprise = -result.class_logits.detach().log_softmax(1).numpy()[used]
    semantic = np.mean([surprise[group == number, number].mean() for number in set(group) - {5}])
    expected = [sum(mean(error[band]) for band in bands), classes, np.mean(instances), 0.5 * semantic]
    assert torch.stack(paper_losses(result, sample, config)).tolist() == pytest.approx(expected, rel=1e-5)
    plain = paper_losses(result._replace(class_logits=None), sample, config._replace(loss="deflow"))
    assert torch.stack(plain).tolist() == pytest.approx([expected[0], 0, 0, 0], rel=1e-5)


def test_a_sample_without_points_has_no_loss_but_still_reaches_every_output():
    result, sample = case(0, 0)
    total = sum(paper_losses(result, sample, LossSettings(loss="deltaflow")))
    assert total.item() == 0
    assert [each.shape[1] for each in torch.autograd.grad(total, result[1:])] == [3, 5]
