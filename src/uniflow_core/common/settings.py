"""The settings behind the node's parameters, the command line's options and their reference page."""

import difflib
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from uniflow_core.common.errors import UniflowError

Self = TypeVar("Self", bound="EstimatorSettings")

EgoMotion = Literal["auto", "tf", "icp", "none"]

TUNABLE = (
    *("moving_speed_m_s", "min_range_m", "min_scan_range_m", "max_gap_s", "body_box_m", "min_confidence"),
    *("tf_timeout_s", "sync_window_s", "sync_timeout_s"),
    *("robot_radius_m", "robot_speed_m_s", "prediction_horizon_s"),
)
"""The settings that can change between two sweeps."""

_UNKNOWN_KEY = ("extra_forbidden", "invalid_key")


class EstimatorSettings(BaseModel):
    """How sweeps become velocities."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str = Field(
        "",
        description="A weights file, a published checkpoint, hf://OWNER/REPOSITORY/FILE, "
        "or offline icp-flow, nsfp or fastnsf. Empty: the shipped one.",
    )
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="auto, cpu, cuda or cuda:N. auto prefers a GPU that works.",
    )
    backend: Literal["auto", "numba", "triton", "torch", "spconv"] = Field(
        "auto", description="Sparse convolution: auto, numba (CPU), triton (CUDA), torch or spconv."
    )
    precision: Literal["float32", "float16"] = Field(
        "float32", description="The precision of sparse convolution: float32, or float16 on a GPU."
    )
    range_m: float = Field(0.0, ge=0, le=500, description="How far from the sensor to estimate. 0: the model's own.")
    moving_speed_m_s: float = Field(0.5, gt=0, description="Points this fast, or faster, are moving.")
    min_range_m: float = Field(0.5, gt=0, description="Points nearer than this to a 3D LiDAR are not estimated.")
    min_scan_range_m: float = Field(0.1, gt=0, description="The same for a planar scanner.")
    max_gap_s: float = Field(0.5, ge=0.05, description="A longer gap between two sweeps starts the history afresh.")
    body_box_m: list[float] = Field(
        [0.0] * 6,
        min_length=6,
        max_length=6,
        description="The robot's body, which is not estimated: x_min, x_max, y_min, y_max, z_min, z_max in base_frame.",
    )
    deskew: bool = Field(True, description="Undo the sensor's motion during a scan, where the clouds are skewed.")
    refine_odometry: bool = Field(True, description="Correct the odometry where the clouds clearly contradict it.")
    ego_motion: EgoMotion = Field(
        "auto",
        description="The source of the sensor's motion: tf, icp, or none if it is fixed. auto tries tf, then icp.",
    )

    @field_validator("body_box_m")
    @classmethod
    def _is_a_box(cls, box: list[float]) -> list[float]:
        if any(box) and not all(low < high for low, high in zip(box[::2], box[1::2], strict=True)):
            raise ValueError("give x_min, x_max, y_min, y_max, z_min and z_max, each minimum below its maximum")
        return box

    @field_validator(
        *("device", "backend", "precision", "ego_motion", "input_reliability", "point_time_unit", "point_time_origin"),
        mode="before",
        check_fields=False,
    )
    @classmethod
    def _ignore_case(cls, value: object) -> object:
        return value.strip().lower().replace("-", "_") if isinstance(value, str) else value

    @classmethod
    def checked(cls: type[Self], **values: Any) -> Self:
        """Build the settings, or raise a one-line error."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise UniflowError(explain(error, cls)) from None


class Settings(EstimatorSettings):
    """How clouds and transforms become velocities."""

    odom_frame: str = Field("odom", min_length=1, description="A TF frame that stays put and never jumps.")
    base_frame: str = Field("base_link", description="A TF frame whose z is up. Without it, up is odom_frame's z.")
    tf_timeout_s: float = Field(0.5, ge=0, le=10, description="How long a cloud waits for its transform.")
    point_time_field: str = Field("", description="The field with each point's time. Empty: any of the usual names.")
    point_time_unit: Literal["auto", "s", "ms", "us", "ns"] = Field(
        "auto", description="The unit of the point times: auto, s, ms, us or ns."
    )
    point_time_origin: Literal["auto", "stamp", "absolute", "first", "last"] = Field(
        "auto",
        description="What point times count from: auto, stamp or absolute. first and last put that point at the stamp.",
    )
    min_confidence: float = Field(
        0.0, ge=0, le=1, description="Less confident objects, markers and points of `flow/moving` are left out."
    )
    scan_frame: str = Field(
        "", description="The frame id of the layer to use, of a multi-layer scanner. Empty: the first heard."
    )
    sync_window_s: float = Field(
        0.06, gt=0, le=1, description="Sweeps of several LiDARs are joined if their stamps are this close."
    )
    sync_timeout_s: float = Field(0.3, ge=0, le=10, description="How long a cloud waits for those of the other LiDARs.")
    robot_radius_m: float = Field(
        0.25, ge=0, le=5, description="Movers are widened by this in `flow/predicted_occupancy`."
    )
    robot_speed_m_s: float = Field(
        0.5, gt=0, description="The robot's top speed, which says when it could reach each cell of that grid."
    )
    prediction_horizon_s: float = Field(5.0, gt=0, le=10, description="How far ahead that grid predicts.")


def first_problem(error: ValidationError) -> str:
    """Name the first value that a file's configuration gets wrong, for a user who did not write that file."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"


def explain(error: ValidationError, schema: type[BaseModel], **sections: type[BaseModel]) -> str:
    """Say in one line what is wrong with one value. A misspelt key comes first, as it causes missing ones.

    `sections` gives the models of any fields whose annotations do not.
    """
    problem = min(error.errors(), key=lambda problem: problem["type"] not in _UNKNOWN_KEY)
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{name} is missing: add it"
    if problem["type"] not in _UNKNOWN_KEY:
        cause = problem["msg"].removeprefix("Value error, ")
        return f"{name} cannot be {problem['input']!r}: {cause[0].lower()}{cause[1:]}"
    section: Any = schema
    for key in problem["loc"][:-1]:
        section = (
            get_args(section)[0] if isinstance(key, int) else sections.get(key) or section.model_fields[key].annotation
        )
    nearest = difflib.get_close_matches(str(problem["loc"][-1]).lower(), section.model_fields, 1, 0)[0]
    return f"{name} is not a setting: did you mean {nearest}?"
