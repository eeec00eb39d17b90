"""The node's settings: the core's, and those that only a live node has."""

from typing import Literal

from pydantic import Field, field_validator

from uniflow_core.settings import Settings


class NodeSettings(Settings):
    """Every field is a ROS parameter."""

    cloud_topics: list[str] = Field(["points"], description="The LiDAR's topic, as a list of one.")
    input_reliability: Literal["best_effort", "reliable"] = Field(
        "best_effort", description="best_effort hears any publisher; reliable loses no clouds but needs a reliable one."
    )

    @field_validator("cloud_topics", mode="before")
    @classmethod
    def _one_topic(cls, value: object) -> object:
        topics = [value] if isinstance(value, str) else value
        if isinstance(topics, list) and len(topics) != 1:
            raise ValueError("give one topic, and run a node for each further LiDAR")
        return topics
