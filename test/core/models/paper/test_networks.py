import pytest
import torch

from published import parity_case
from uniflow_core import PointClass
from uniflow_core.models.registry import ARCHITECTURES

PILLARS = {"voxel_m": (0.2, 0.2, 6), "lower_m": (-12.8, -6.4, -3), "upper_m": (12.8, 6.4, 3)}


def direction_and_height(xyz):
    offsets_m = xyz - xyz.mean(0)
    classes = torch.where(xyz[:, 2] > xyz[:, 2].median(), PointClass.CAR, PointClass.VRU)
    return offsets_m / offsets_m.norm(dim=1, keepdim=True), classes


def octant_and_side(xyz):
    return xyz.sign(), (xyz[:, 0] > 0).long()


@pytest.mark.parametrize(
    ("name", "shape", "points", "labels_of"),
    [
        ("ssf", {}, 500, direction_and_height),
        ("flow4d", {"width": 8}, 500, direction_and_height),
        ("deltaflow", {"widths": (16,) * 10, "blocks": (1,) * 8}, 500, direction_and_height),
        ("deflow", {"width": 4, "grid": PILLARS}, None, octant_and_side),
        ("deflowpp", {"width": 4, "grid": PILLARS, "frames": 3}, None, octant_and_side),
    ],
)
def test_every_weight_gets_a_gradient_and_both_losses_fall(data, name, shape, points, labels_of):
    torch.manual_seed(0)
    architecture = ARCHITECTURES[name.removesuffix("pp")]
    network = architecture.network(architecture.config(semantic_head=True, **shape))
    _, clouds = parity_case(name)
    batch = [[cloud[:count] for cloud in clouds] for count in (points, 0, 1)]
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    losses = []
    for _ in range(15):
        result = network(batch)[0]
        flow_m, classes = labels_of(torch.from_numpy(clouds[1][result.rows]))
        entropy = torch.nn.functional.cross_entropy(result.class_logits, classes)
        terms = torch.stack([(result.flow_m - flow_m).square().mean(), entropy])
        optimiser.zero_grad()
        terms.sum().backward()
        assert [key for key, weight in network.named_parameters() if weight.ndim > 1 and not weight.grad.any()] == []
        optimiser.step()
        losses.append(terms.detach())
    assert (losses[-1] < 0.7 * losses[0]).all(), losses
