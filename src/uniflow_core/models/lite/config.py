"""The default network's shape. Inference on the CPU reads it, and so nothing here imports PyTorch."""

from itertools import pairwise

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from uniflow_core.models.lite.features import FEATURES, GUESSES, MEMORY_FEATURES, RAY_FEATURES
from uniflow_core.models.lite.matching import BLIND_MATCH_FEATURES, MATCH_FEATURES, RESIDUALS
from uniflow_core.models.lite.search import START_FEATURES
from uniflow_core.ops.pillars import BANDS, HALF_WIDTH_M
from uniflow_core.preprocess.prepared import InputSpec

HIDDEN = 64
"""The features of a cell, before and after the U-Net."""
WIDTH = 48
"""The features of a match, and of an object, in registration."""


class LiteConfig(BaseModel):
    """The network's shape and geometry."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    widths: tuple[PositiveInt, ...] = Field((32, 64, 64, 96, 96), min_length=1, max_length=8)
    steps: int = Field(3, ge=1, le=8)
    range_m: float = Field(100.0, gt=0, le=HALF_WIDTH_M)
    history: int = Field(3, ge=1, le=8)
    """How many sweeps back the oldest sweep of a window may lie."""
    confidence: bool = False
    """Whether it also says how far to trust each result."""
    memory: bool = False
    """Whether it is told what each sweep saw through or could not see, and where the tracker expects objects."""

    def input_spec(self, range_m: float = 0.0) -> InputSpec:
        """Return how it wants its sweeps, at its own range unless another is given."""
        return InputSpec(
            range_m or self.range_m,
            self.history,
            visibility=self.memory,
            may_be_cropped=self.memory and self.confidence,
        )


def weight_shapes(config: LiteConfig) -> dict[str, tuple[int, ...]]:
    """Return the arrays that a weights file must hold, by their names in `Lite`. Compiled code checks no bounds."""
    shapes: dict[str, tuple[int, ...]] = {}

    def linear(name: str, inputs: int, outputs: int, has_bias: bool = True) -> None:
        shapes[f"{name}.weight"] = (outputs, inputs)
        if has_bias:
            shapes[f"{name}.bias"] = (outputs,)

    def convolution(name: str, inputs: int, outputs: int, offsets: int) -> None:
        shapes[f"unet.{name}.weight"] = (offsets, inputs, outputs)
        shapes[f"unet.{name}.bias"] = (outputs,)

    rays, matched = (RAY_FEATURES, MATCH_FEATURES) if config.memory else (0, BLIND_MATCH_FEATURES)
    linear("embed", FEATURES + MEMORY_FEATURES * config.memory, HIDDEN)
    linear("narrow", HIDDEN, config.widths[0])
    for level, width in enumerate(config.widths):
        convolution(f"first.{level}", width, width, 9)
        convolution(f"second.{level}", width, width, 9)
    for level, (fine, coarse) in enumerate(pairwise(config.widths)):
        convolution(f"down.{level}", fine, coarse, 4)
        convolution(f"up.{level}", coarse, fine, 4)
        convolution(f"merge.{level}", fine, fine, 9)
    linear("widen", config.widths[0], HIDDEN)
    linear("recall", HIDDEN, HIDDEN, has_bias=False)
    linear("head", HIDDEN, BANDS + GUESSES)

    linear("describe", HIDDEN + 2 + rays, WIDTH)
    linear("choice.read", 2 * START_FEATURES, WIDTH)
    linear("choice.recall", WIDTH, WIDTH, has_bias=False)
    linear("choice.score.1", WIDTH, WIDTH)
    linear("choice.score.3", WIDTH, 1, has_bias=False)
    steps = [f"steps.{step}" for step in range(config.steps)]
    for evidence in ("at_rest", *(f"{step}.evidence" for step in steps), "verdict"):
        linear(f"{evidence}.read", matched, WIDTH)
        linear(f"{evidence}.think", WIDTH, WIDTH)
        linear(f"{evidence}.summarise.0", 3 * WIDTH + 5, WIDTH)
    for step in steps:
        linear(f"{step}.advise", WIDTH, WIDTH + 2)
        linear(f"{step}.weigh", WIDTH, 2 * (1 + RESIDUALS))
    linear("gate_point", HIDDEN + 2 + 2 * rays, WIDTH)
    linear("gate_object", WIDTH, WIDTH)
    linear("gate", WIDTH, 1)
    if config.confidence:
        linear("trust.0", WIDTH, WIDTH)
        linear("trust.2", WIDTH, 2)
    return shapes
