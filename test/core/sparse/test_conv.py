import numpy as np
import pytest
import torch
from torch.nn import functional

from uniflow_core.sparse import microkernel
from uniflow_core.sparse.conv import BACKENDS
from uniflow_core.sparse.tables import Sites

SIDE = 20


def dense(sites, features, side):
    x, y = torch.from_numpy(sites.coordinates).long().T
    return features.new_zeros(side, side, features.shape[1]).index_put((x, y), features).permute(2, 0, 1)[None]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["submanifold", "strided", "inverse"])
@pytest.mark.parametrize(
    ("count", "inputs", "outputs"), [(0, 16, 16), (1, 16, 32), (300, 48, 64), (400, 64, 96), (90, 5, 7)]
)
@pytest.mark.parametrize("is_wide", [True, False], ids=["avx512-blocks", "avx2-blocks"])
def test_values_and_gradients_match_dense_convolution(monkeypatch, backend, kind, count, inputs, outputs, is_wide):
    monkeypatch.setattr(microkernel, "_WIDE", is_wide)
    torch.manual_seed(count)
    places = np.sort(np.random.default_rng(count).choice(SIDE * SIDE, count, replace=False))
    fine = Sites(np.stack(np.divmod(places, SIDE), axis=1).astype(np.int32))
    coarse, down = fine.halved()
    source, target, table, size = {
        "submanifold": (fine, fine, fine.neighbours(), 3),
        "strided": (fine, coarse, down, 2),
        "inverse": (coarse, fine, down.transposed(), 2),
    }[kind]
    shapes = ((len(source), inputs), (size * size, inputs, outputs), (outputs,), (len(target), outputs))
    features, weight, bias, skip = leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]

    kernel = weight.unflatten(0, (size, size))
    if kind == "inverse":
        image = functional.conv_transpose2d(dense(source, features, SIDE // 2), kernel.permute(2, 3, 0, 1), bias, 2)
    else:
        stride, padding = (1, 1) if size == 3 else (2, 0)
        image = functional.conv2d(dense(source, features, SIDE), kernel.permute(3, 2, 0, 1), bias, stride, padding)
    x, y = torch.from_numpy(target.coordinates).long().T
    expected = torch.relu(image[0, :, x, y].T + skip)
    actual = BACKENDS[backend](features, weight, bias, table, skip)

    upstream = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    gradients = [torch.autograd.grad(result, leaves, upstream) for result in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
