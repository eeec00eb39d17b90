"""The parts of a training configuration that decide its samples."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, model_validator

Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """Refuses unknown keys, and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Augmentation(Section):
    """How training samples are varied."""

    turn: bool = Field(True, description="Turn each sample about z, and mirror half of them.")
    flip: Share = Field(0.0, description="The chance of mirroring x, and apart from that of mirroring y.")
    beam_dropout: Share = Field(0.2, description="Share of samples that keep only every n-th beam.")
    beam_steps: list[Annotated[int, Field(ge=2, le=16)]] = Field(
        [2, 2, 3, 4], min_length=1, description="The values that n is drawn from."
    )
    height_shift: Share = Field(0.0, description="Share of samples that are moved up or down.")
    height_shift_m: tuple[float, float] = Field((-0.5, 2.0), description="The range of that move.")
    jitter_m: float = Field(0.0, ge=0, description="The noise on each coordinate: one sigma, clipped at five.")
    ground_left: Share = Field(0.0, description="Share of `lite`'s samples in which a patch of ground is not removed.")
    merged_lidars: Share = Field(0.0, description="Share of `lite`'s samples that are not told where the LiDARs are.")
    tracked: Share = Field(0.0, description="Share of `lite`'s samples that come with an imperfect tracker's forecast.")
    short_history: Share = Field(0.15, description="Share of samples whose history is cut short.")
    pose_noise_m: float = Field(0.02, ge=0, description="Largest standard deviation of a pose's position error.")
    pose_noise_deg: float = Field(0.08, ge=0, description="Largest standard deviation of its angle error.")


class Store(Section):
    """A store in the mixture. Its path alone will do."""

    path: Path
    beam_dropout: bool = True

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | Path) else value
