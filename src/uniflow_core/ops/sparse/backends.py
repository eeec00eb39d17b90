"""The back ends' interface, and the choice among them."""

import importlib
import importlib.metadata
import os
import warnings
from functools import cache
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from uniflow_core.common.errors import UniflowError, brief, missing_module
from uniflow_core.ops.sparse.tables import Sites, Table

Features = Tensor | tuple[Tensor, ...]
"""(rows, channels), or up to four such that stand side by side, which a back end need not copy into one."""


class Backend(Protocol):
    """A module named `<name>_kernels`."""

    def convolve(
        self, features: Features, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None, slope: float
    ) -> Tensor:
        """Return leaky_relu(convolution + bias + skip, slope): ReLU at slope 0, and no activation at 1.

        Features are (source rows, in), the weight is (K, in, out), and the result is (target rows, out).
        """

    def pack(self, weight: Tensor) -> Tensor:
        """Return a weight in the form that `convolve` reads fastest, for inference only."""


def joined(features: Features) -> Tensor:
    """Return the features as one tensor."""
    if isinstance(features, Tensor):
        return features
    return torch.cat(features, 1) if len(features) > 1 else features[0]


@cache
def load_backend(name: str) -> Backend:
    """Import a back end's kernels."""
    if name == "spconv":
        _check_spconv()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # spconv uses deprecated PyTorch decorators.
            return cast(Backend, importlib.import_module(f"uniflow_core.ops.sparse.{name}_kernels"))
    except ModuleNotFoundError as error:
        remedy = f"install uniflow_ros there with its `{name}` extra, or set backend to auto"
        raise UniflowError(missing_module(error, remedy)) from None


@cache
def resolve_backend(name: str, device: torch.device) -> str:
    """Turn `auto` into the fastest back end that works on the device, and refuse one that does not."""
    if name == "auto":
        try:
            return resolve_backend("numba" if device.type == "cpu" else "triton", device)
        except UniflowError as error:
            warnings.warn(f"using the slower torch back end, because {error}", RuntimeWarning, stacklevel=1)
            return "torch"
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if (name == "numba" and device.type != "cpu") or (name == "triton" and device.type == "cpu" and not is_interpreted):
        raise UniflowError(f"the {name} back end does not run on {device}: set backend to auto")
    if name in ("triton", "spconv"):
        _try_out(name, device)
    return name


def _try_out(name: str, device: torch.device) -> None:
    """Check one convolution. Triton needs a C compiler and a recent GPU; spconv a build for this CUDA."""
    table = Sites(np.arange(3), (2, 3)).submanifold((3, 3))
    generator = torch.Generator().manual_seed(0)
    operands = [torch.randn(shape, generator=generator) for shape in ((3, 32), (9, 32, 32), (32,))]
    try:
        found, expected = (
            load_backend(kernels).convolve(*(each.to(place) for each in operands), table, None, 1.0).cpu()  # type: ignore[call-arg,arg-type]
            for kernels, place in ((name, device), ("torch", torch.device("cpu")))
        )
        if not torch.allclose(found, expected, atol=0.1):
            raise ArithmeticError("a convolution comes out wrong")
    except UniflowError:
        raise
    except Exception as error:
        raise UniflowError(
            f"{name} cannot start on {device} ({brief(error)}): fix that, or set backend to torch"
        ) from None


def _check_spconv() -> None:
    """Before 2.3.8, spconv ends the process with a floating-point exception under NumPy 2."""
    for name in importlib.metadata.packages_distributions().get("spconv", ()):
        version = importlib.metadata.version(name)
        if tuple(map(int, version.split(".")[:3])) < (2, 3, 8) and not np.__version__.startswith("1."):
            raise UniflowError(f"{name} {version} crashes with NumPy 2: install spconv-cu126, or set backend to auto")
