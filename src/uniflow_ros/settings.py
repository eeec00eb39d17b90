"""The node's settings: the core's, and those that only a live node has."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import Field, field_validator

from uniflow_core.common.settings import Settings
from uniflow_core.models.registry import why_not_live


class NodeSettings(Settings):
    """Every field is a ROS parameter."""

    cloud_topics: list[str] = Field(
        ["points"], min_length=1, description="One topic per LiDAR. The first is the primary."
    )
    scan_topics: str = Field(
        "", description="LaserScan topics, with commas between them, to read in place of cloud_topics."
    )
    input_reliability: Literal["best_effort", "reliable"] = Field(
        "best_effort",
        description="best_effort works with any publisher. reliable loses no clouds, but needs a reliable publisher.",
    )
    publish_tf: bool = Field(
        False, description="Publish `flow/odometry` on TF too, unless its child frame already has a parent there."
    )

    @field_validator("model")
    @classmethod
    def _keeps_up(cls, model: str) -> str:
        if cause := why_not_live(model):
            raise ValueError(
                f"{cause}, so it cannot keep up with a sensor: record a bag, and give that to `uniflow_train predict`"
            )
        return model

    @field_validator("cloud_topics", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        """`-p cloud_topics:=a,b` gives text. No topic has a comma or a space in its name."""
        return _names(value) if isinstance(value, str) else value

    @field_validator("scan_topics", mode="before")
    @classmethod
    def _join(cls, value: object) -> object:
        """It is text because a ROS parameter cannot be an empty list, but a list is taken too."""
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    def scans(self, arguments: Sequence[str]) -> list[str]:
        """Return the LaserScan topics, if any are asked for: by the parameter, or by remapping `scan` alone."""
        remapped = {match[1] for each in arguments if (match := re.match(r"(?:\w+:)?/?(scan|points):=", each))}
        is_remapped = remapped == {"scan"} and self.cloud_topics == ["points"]
        return _names(self.scan_topics) or ["scan"] * is_remapped


def _names(text: str) -> list[str]:
    return re.findall(r"[^\s,;\[\]]+", text)
