"""A GPU played by the CPU: within `PlayedGpu()`, tensors can be on `cuda`, and obey its rules.

They may not meet the host's in one operation, nor become arrays. Copies either way are counted. It shows where tensors
are, and nothing of CUDA's own arithmetic or timing.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_PLACE = {"device": CUDA, "is_cpu": False, "is_cuda": True}


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def _put_there(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().is_on_gpu = True
    return result


def _names_cuda(place):
    return _is_there(place) if isinstance(place, Tensor) else torch.device(place).type == "cuda"


class PlayedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.uploads, self.downloads = [], []
        """The sizes of the copies, in elements. `item` and `tolist` are downloads too."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        options.pop("pin_memory", None)
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, Tensor)]
        is_there = any(map(_is_there, tensors))
        if name == "__get__" and is_there and function.__self__.__name__ in _PLACE:
            return _PLACE[function.__self__.__name__]
        if name in ("to", "cpu"):
            return self._move(*arguments, *["cpu"] * (name == "cpu"), **options)
        if name == "copy_":
            self._count(arguments[1], _is_there(arguments[0]))
            return function(*arguments, **options)
        if name in ("__set__", "_has_compatible_shallow_copy_type", "_parse_to"):  # As a module is moved.
            return function(*arguments, **options)
        if is_there:
            self._check(name, tensors)
        if options.get("device") is not None:
            is_there, options["device"] = _names_cuda(options["device"]), "cpu"
            if is_there and name in ("tensor", "as_tensor"):
                return self._move(function(*arguments, **options), CUDA)
        result = function(*arguments, **options)
        return _put_there(result) if is_there else result

    def _check(self, name, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("item", "tolist", "__bool__", "__int__", "__float__"):
            self._count(tensors[0], False)
        if any(tensor.ndim and not _is_there(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu")

    def _move(self, tensor, *given, **options):
        given = [*given, options.get("device"), options.get("dtype")]
        places = [each for each in given if isinstance(each, str | torch.device | Tensor)]
        kinds = [getattr(each, "dtype", each) for each in given if isinstance(each, torch.dtype | Tensor)]
        goes_there = _names_cuda(places[0]) if places else _is_there(tensor)
        moved = tensor.to(kinds[0] if kinds else tensor.dtype, copy=self._count(tensor, goes_there))
        return _put_there(moved) if goes_there else moved

    def _count(self, tensor, goes_there):
        crosses = goes_there != _is_there(tensor)
        if crosses:
            (self.uploads if goes_there else self.downloads).append(tensor.numel())
        return crosses
