"""The choice of a PyTorch device."""

import warnings
from functools import cache

import torch

from uniflow_core.common.errors import UniflowError, brief

CPU = torch.device("cpu")


def find_device(name: str, backend: str = "auto") -> torch.device:
    """Turn `auto` into a GPU if there is one that the back end can use, and refuse a GPU that is not there."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda") if gpus and backend != "numba" else CPU
    if name != "cpu" and int(name.partition(":")[2] or 0) >= gpus:
        raise UniflowError(f"there is no device {name}: PyTorch {torch.__version__} finds {gpus} GPUs; use device cpu")
    return torch.device(name)


def resolve_device(name: str, backend: str = "auto") -> torch.device:
    """Find the device, and `reject` a GPU that cannot do arithmetic."""
    device = find_device(name, backend)
    if device != CPU and (fault := find_fault(device)):
        reject(name, device, fault)
        return CPU
    return device


@cache
def find_fault(device: torch.device) -> str:
    """Try a product, and say what went wrong, if anything. PyTorch finds GPUs that its build has no kernels for."""
    values = torch.arange(256.0).view(16, 16) % 7  # Small whole numbers, which are exact in any precision.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch's own, on a GPU that it does not support.
            there = values.to(device)
            product = (there @ there + there).cpu()
    except Exception as error:  # The driver's, cuBLAS's and PyTorch's.
        return f"fails ({brief(error)})"
    return "" if torch.equal(product, values @ values + values) else "multiplies matrices wrongly"


def reject(name: str, device: torch.device, fault: str) -> None:
    """Refuse a GPU that was named. If it was `auto`'s choice, warn that the CPU takes its place."""
    remedy = f"check that PyTorch {torch.__version__} is built for this GPU and its driver, or set device to cpu"
    if name != "auto":
        raise UniflowError(f"{device} {fault}: {remedy}")
    warnings.warn(f"running on the CPU, because {device} {fault}: {remedy}", RuntimeWarning, stacklevel=1)
