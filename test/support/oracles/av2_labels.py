"""Save the labels that av2's own loader gives a log's first sweep, and write its official mask archive."""

import sys
from pathlib import Path

import numpy as np
import torch
from av2.evaluation.scene_flow.make_annotation_files import make_annotation_files
from av2.evaluation.scene_flow.make_mask_files import make_mask_files
from av2.torch.data_loaders.scene_flow import SceneFlowDataloader

root, output = map(Path, sys.argv[1:])
torch.set_grad_enabled(False)
*_, flow = SceneFlowDataloader(root.parent, root.name, "val")[0]
np.savez(output / "labels.npz", flow=flow.flow, is_valid=flow.is_valid, category=flow.category_indices)
make_mask_files(output / "val-masks.zip", root.parent, root.name, "val")
make_annotation_files(output / "annotations", output / "val-masks.zip", root.parent, root.name, "val")
