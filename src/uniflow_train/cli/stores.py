"""The verbs that write stores, and turn their scenes into bags."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_train.cli.options import Force, Shard, Workers, parse_shard
from uniflow_train.cli.printing import counted, say, warn
from uniflow_train.simulation.places import Place

Source = Literal["av2", "waymo", "nuscenes", "truckscenes", "aeva"]
"""The modules in `datasets/readers`. A new dataset needs its name here."""
Ground = Literal["node", "linefit", "map"]
Profile = Literal["default", "paper"]


def simulate(
    output: Annotated[Path, Option("--output", "-o", help="The store to write.")],
    scenes: Annotated[int, Option(min=1, help="How many; each takes about 7 MB.")] = 20,
    seed: Annotated[int, Option(min=0, help="The first scene's seed. The others count up from it.")] = 0,
    sweeps: Annotated[int, Option(min=2, max=100, help="Sweeps per scene.")] = 6,
    beams: Annotated[int | None, Option(min=16, max=128, help="Use one spinning unit with this many.")] = None,
    place: Annotated[Place | None, Option(case_sensitive=False, help="Keep to one kind of place.")] = None,
    height_m: Annotated[float | None, Option(min=0.3, max=12, help="Mount the sensors this high.")] = None,
    fixed: Annotated[bool, Option("--fixed", help="Stand the sensors beside the road, 1 to 12 m high.")] = False,
    rate: Annotated[float | None, Option(min=5, max=20, help="Sweeps per second.")] = None,
    rain: Annotated[float | None, Option(min=0, max=1, help="From 0, dry, to 1, heavy.")] = None,
    boxy: Annotated[float, Option(min=0, max=1, help="The share of vehicles that are bare boxes.")] = 0,
    hazards: Annotated[float, Option(min=0, max=1, help="How often gaps, glass, queues and the like appear.")] = 0,
    variety: Annotated[
        float, Option(min=0, max=1, help="How often interiors, trailers, crowds, wind and drones appear.")
    ] = 0,
    workers: Workers = None,
    force: Force = False,
) -> None:
    """Write simulated scenes, with exact flow labels, into a store."""
    from uniflow_train.simulation.drive import DriveOptions
    from uniflow_train.simulation.generate import simulate_store

    options = DriveOptions(
        sweeps, place, beams, height_m, rate, rain=rain, boxy=boxy, hazards=hazards, variety=variety, fixed=fixed
    )
    simulate_store(output, range(seed, seed + scenes), options, workers, force)
    say(f"Wrote {counted(scenes, 'scene')} into {output}")


def convert(
    dataset: Annotated[Source, Argument(case_sensitive=False, help="Which dataset this is.")],
    root: Annotated[Path, Argument(help="The dataset's top folder, or a split's.")],
    output: Annotated[Path, Option("--output", "-o", help="The store to write, or to complete.")],
    split: Annotated[str | None, Option(help="Such as train, val, test or mini_val, if ROOT holds several.")] = None,
    scene: Annotated[list[str] | None, Option(help="Only this scene of the split. May be repeated.")] = None,
    ground: Annotated[
        Ground | None, Option(case_sensitive=False, help="How ground is found.", show_default="the profile's")
    ] = None,
    profile: Annotated[
        Profile, Option(case_sensitive=False, help="paper: the frames, boxes, ranges and ground of the paper's code.")
    ] = "default",
    rate: Annotated[float, Option(help="Sweeps per second to keep: 10, 5 or 2, or 20 for nuScenes.")] = 10,
    lidar: Annotated[
        list[str] | None, Option(help="For truckscenes and aeva: a LiDAR to merge, or all. May be repeated.")
    ] = None,
    masks: Annotated[Path | None, Option(help="For av2: the official SPLIT-masks.zip, if not beside the data.")] = None,
    shard: Shard = "0/1",
    workers: Workers = None,
    force: Annotated[bool, Option("--force", help="Convert finished scenes again.")] = False,
) -> None:
    """Turn a driving dataset into a store with flow labels. Run it again to resume."""
    own = parse_shard(shard)
    from uniflow_train.datasets import convert as module

    options = module.Options(
        split=split,
        scenes=scene or (),
        lidars=lidar or (),
        masks=masks,
        ground=ground,
        profile=profile,
        rate_hz=rate,
        shard=own,
        workers=workers,
        force=force,
    )
    outcome = module.convert(dataset, root, output, options, warn)
    already = f"; {outcome.finished} had been converted before" if outcome.finished else ""
    say(f"Wrote {counted(outcome.written, 'scene')} into {output}{already}")
    if outcome.failed:
        names = ", ".join(each.name for each in outcome.failed[:5]) + (", ..." if len(outcome.failed) > 5 else "")
        scenes = counted(len(outcome.failed), "scene")
        raise UniflowError(
            f"skipped {scenes} that cannot be read ({names}): mend what the warnings name, and run again"
        )


def export_bag(
    scene: Annotated[Path, Argument(help="A scene's .h5 file, from any store.")],
    output: Annotated[Path, Option("--output", "-o", help="The rosbag2 folder to write, or a .mcap file.")],
    truth: Annotated[bool, Option("--truth", help="Add the labels' velocities on /truth/points.")] = False,
    force: Force = False,
) -> None:
    """Write a scene as a rosbag2, to replay into the node."""
    from uniflow_train.stores.scene_bag import export_bag as run

    say(f"Wrote {counted(run(scene, output, truth, force), 'sweep')} into {output}")
