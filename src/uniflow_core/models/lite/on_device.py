"""The default model from a PyTorch network: for a GPU, for another back end, and for validation during training."""

import torch

from uniflow_core.common.arrays import Float32, Int32
from uniflow_core.models.lite.batch import cell_keys, cell_sites
from uniflow_core.models.lite.direct import DirectUNet
from uniflow_core.models.lite.model import LiteModel
from uniflow_core.models.lite.network import Lite
from uniflow_core.ops.sparse.backends import resolve_backend
from uniflow_core.ops.transfer import download, upload


def lite_model(network: Lite, range_m: float) -> LiteModel:
    """Copy the weights. Only the U-Net runs wherever the network is at the time, on the back end that it then has."""
    arrays = network.arrays()
    direct = DirectUNet(network.config, arrays)

    @torch.inference_mode()
    def unet(features: Float32, coordinates: Int32) -> Float32:
        device = network.head.weight.device
        if resolve_backend(str(network.unet.first[0].backend), device) == "numba":
            return direct(features, coordinates)
        inputs, keys = upload([[features[:, : network.config.widths[0]]], [cell_keys(coordinates)]], device)
        return download(network.unet(inputs, cell_sites(keys)).float())

    return LiteModel(network.config, arrays, range_m, unet)
