"""The verb that compares the motion in datasets."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_train.cli.options import Force
from uniflow_train.cli.printing import say, warn


def coverage(
    sources: Annotated[list[Path], Argument(help="Stores, annotated rosbags, image flow, or saved bags of vectors.")],
    target: Annotated[Path, Option(help="The data whose motion they should cover, of the same kinds.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the report.")],
    points: Annotated[
        Literal["moving", "all"] | None,
        Option(case_sensitive=False, help="Which points are used.", show_default="moving; for images all"),
    ] = None,
    weighting: Annotated[
        Literal["vector", "frame"], Option(case_sensitive=False, help="What is weighted equally.")
    ] = "vector",
    half_width_m: Annotated[float | None, Option(help="Of the square around the vehicle.", show_default="50")] = None,
    height: Annotated[bool, Option("--height", help="Add height and vertical motion to LiDAR's vectors.")] = False,
    displacement_weight: Annotated[
        float | None, Option(help="The weight of flow against position.", show_default="100; for images 1")
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(help="A vector this near covers another, in half-widths.", show_default="0.2; for images 0.05"),
    ] = None,
    size: Annotated[int, Option(min=1, help="The most vectors to sample from each dataset.")] = 200_000,
    seed: Annotated[int, Option(min=0, help="Decides the samples.")] = 0,
    topic: Annotated[str | None, Option(help="A rosbag's annotated topic, if not /flow/points.")] = None,
    image_size: Annotated[str | None, Option(metavar="WxH", help="For keypoint files that do not give it.")] = None,
    save_bags: Annotated[Path | None, Option(help="Keep each dataset's bag in this folder, to give next time.")] = None,
    force: Force = False,
) -> None:
    """Say whether some datasets hold the motion of another, what is missing, and what to mix."""
    sides = re.fullmatch(r"\s*([1-9]\d*)\s*[xX,*]\s*([1-9]\d*)\s*", image_size or "")
    if image_size and not sides:
        raise UniflowError(f"--image-size cannot be {image_size}: give width and height in pixels, such as 640x480")
    from uniflow_train.coverage import command
    from uniflow_train.coverage.inputs import Reading

    reading = Reading(size, seed, topic, (int(sides[1]), int(sides[2])) if sides else None, warn)
    options = command.Options(
        points=points,
        weighting=weighting,
        half_width_m=half_width_m,
        height=height,
        displacement_weight=displacement_weight,
        epsilon=epsilon,
        reading=reading,
        save_bags=save_bags,
        force=force,
    )
    figures = command.coverage(sources, target, output, options)
    say("rank  target covered  mean distance  source covered  mean distance  source")
    for pair in figures["pairs"]:
        both = (pair[direction] for direction in ("target_to_source", "source_to_target"))
        cells = "".join(f"{each['coverage']:16.1%}{each['mean_distance']:15.3f}" for each in both)
        say(f"{pair['rank']:4}{cells}  {pair['source']}")
    for line in ("", *figures["findings"], f"Open {output / 'index.html'}"):
        say(line)
