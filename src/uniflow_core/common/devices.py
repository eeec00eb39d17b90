"""The choice of a device, named as PyTorch names it. PyTorch is optional, and only imported where there is a GPU."""

import ctypes
import importlib.util
import warnings
from functools import cache
from pathlib import Path

from uniflow_core.common.errors import UniflowError, brief, needing_networks

CPU = "cpu"


def has_torch() -> bool:
    """Say whether PyTorch is installed, without importing it."""
    return importlib.util.find_spec("torch") is not None


@cache
def has_gpu() -> bool:
    """Ask the driver, since importing PyTorch to ask takes seconds and hundreds of megabytes."""
    if Path("/dev/kfd").exists():  # AMD's GPUs, which PyTorch's ROCm build also calls cuda.
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)  # It fails where no GPU is visible.


def find_device(name: str, backend: str = "auto") -> str:
    """Turn `auto` into a GPU if there is one that the back end can use, and refuse a GPU that is not there."""
    if name == CPU or (name == "auto" and (backend == "numba" or not has_torch() or not has_gpu())):
        return CPU
    with needing_networks(f"device {name}"):
        import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return "cuda" if gpus else CPU
    if int(name.partition(":")[2] or 0) >= gpus:
        raise UniflowError(f"there is no device {name}: PyTorch {torch.__version__} finds {gpus} GPUs; use device cpu")
    return name


def resolve_device(name: str, backend: str = "auto") -> str:
    """Find the device, and `reject` a GPU that cannot do arithmetic."""
    device = find_device(name, backend)
    if device != CPU and (fault := find_fault(device)):
        reject(name, device, fault)
        return CPU
    return device


@cache
def find_fault(device: str) -> str:
    """Try a product, and say what went wrong, if anything. PyTorch finds GPUs that its build has no kernels for."""
    import torch

    values = torch.arange(256.0).view(16, 16) % 7  # Small whole numbers, which are exact in any precision.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch's own, on a GPU that it does not support.
            there = values.to(device)
            product = (there @ there + there).cpu()
    except Exception as error:  # The driver's, cuBLAS's and PyTorch's.
        return f"fails ({brief(error)})"
    return "" if torch.equal(product, values @ values + values) else "multiplies matrices wrongly"


def reject(name: str, device: str, fault: str) -> None:
    """Refuse a GPU that was named. If it was `auto`'s choice, warn that the CPU takes its place."""
    import torch

    remedy = f"check that PyTorch {torch.__version__} is built for this GPU and its driver, or set device to cpu"
    if name != "auto":
        raise UniflowError(f"{device} {fault}: {remedy}")
    warnings.warn(f"running on the CPU, because {device} {fault}: {remedy}", RuntimeWarning, stacklevel=1)
