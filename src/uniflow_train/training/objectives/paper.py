"""How the paper's networks are trained and evaluated: on the store's own ground mask, as their authors do."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from uniflow_core.models.paper.common import PaperConfig, PaperNetwork
from uniflow_core.ops.se3 import transform
from uniflow_core.ops.sparse.conv import SparseConv
from uniflow_core.preprocess.ground import fit_ground
from uniflow_train.evaluation.paper_predictor import paper_input
from uniflow_train.stores.categories import groups_of
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation
from uniflow_train.training.objectives.objective import LossSettings, Objective
from uniflow_train.training.objectives.paper_losses import PaperSample, paper_losses

_ORIGIN_SLACK_M = 1.0


class PaperObjective(Objective[PaperConfig, PaperNetwork, PaperSample]):
    """For SSF, Flow4D and DeltaFlow."""

    sums_batch = True
    optional_parts = ("semantic_head",)

    @property
    def history(self) -> int:
        return self.config.frames - 1

    def sample(self, scene: Scene, index: int, history: int, variation: Variation) -> PaperSample:
        indices = range(index + 1, max(index - history, -1), -1)
        clouds, rows, turn = paper_input(scene, indices, self.config, variation)
        labels = scene.labels(index)
        flow_m = scene.flow_m(index, scene.xyz(index).take(rows, 0), labels.total_flow_m.take(rows, 0))
        return PaperSample(
            name=f"{scene.path}:{index}",
            clouds=clouds,
            flow_m=transform(turn, flow_m),
            is_valid=labels.is_valid[rows],
            group=groups_of(labels.category[rows]),
            track_id=labels.track_id[rows],
        )

    def losses(
        self, network: PaperNetwork, batch: Sequence[PaperSample], settings: LossSettings
    ) -> list[Mapping[str, Tensor]]:
        results = network([sample.clouds for sample in batch])
        return [paper_losses(result, sample, settings)._asdict() for result, sample in zip(results, batch, strict=True)]

    def initialise(self, network: PaperNetwork) -> None:
        """Start as in the authors' code."""
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
            elif isinstance(layer, SparseConv):
                bound = layer.weight.shape[:2].numel() ** -0.5
                nn.init.uniform_(layer.weight, -bound, bound)

    def warning(self, scene: Scene) -> str:
        """Notice a store that reaches the network unshifted, with its origin far from what the weights will state."""
        if not scene.is_as_published:
            return ""
        height_m = fit_ground(scene.xyz(0)).origin_height_m()
        stated_m = self.config.origin_height_m
        if abs(height_m - stated_m) <= _ORIGIN_SLACK_M:
            return ""
        return (
            f"is not shifted, and its origin is {height_m:.1f} m above the road, not {stated_m:g}: "
            "set model.origin_height_m, or use the default profile"
        )
