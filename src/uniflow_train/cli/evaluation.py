"""The verb that scores models."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_train.cli.options import Force
from uniflow_train.cli.printing import counted, say, warn

if TYPE_CHECKING:
    from uniflow_train.evaluation.predictions import Predictions

Convention = Literal["av2", "bucketed", "opensceneflow", "uniflow"]


class FlowKind(str, Enum):
    """Whether flow includes the ego motion's."""

    TOTAL = "total"
    RESIDUAL = "residual"


def evaluate(
    stores: Annotated[list[Path], Argument(help="Stores, or single scenes.")],
    model: Annotated[
        list[str] | None,
        Option(
            help="Weights, default, icp-flow, nsfp, fastnsf, or ego-motion for `nothing moves`. May be repeated.",
            show_default="default, unless there are predictions",
        ),
    ] = None,
    convention: Annotated[
        Convention, Option(case_sensitive=False, help="Whose regions, averaging and buckets to follow.")
    ] = "av2",
    rate: Annotated[float | None, Option(min=0.1, help="Show the model only this many sweeps a second.")] = None,
    every_other_beam: Annotated[bool, Option("--every-other-beam", help="Remove the odd beams first.")] = False,
    range_m: Annotated[float, Option(help="Move the grid's sides to this distance. 0: the model's own.")] = 0.0,
    every: Annotated[int, Option(min=1, help="Score only every N-th sweep.")] = 1,
    json: Annotated[Path | None, Option(help="Also write every figure into this file.")] = None,
    plots: Annotated[Path | None, Option(help="Also draw them into this folder.")] = None,
    submit: Annotated[Path | None, Option(help="Write this archive for a leaderboard, instead of scoring.")] = None,
    leaderboard: Annotated[int, Option(min=1, max=3, help="The archive's version. Only 3 is still open.")] = 3,
    self_supervised: Annotated[bool, Option("--self-supervised", help="Say so in a version 2 archive.")] = False,
    device: Annotated[str, Option(help=Settings.model_fields["device"].description)] = "auto",
    backend: Annotated[str, Option(help=Settings.model_fields["backend"].description)] = "auto",
    force: Force = False,
    live: Annotated[
        bool, Option("--live", help="Run models as the node does: forwards in time, with its tracker.")
    ] = False,
    predictions: Annotated[
        list[Path] | None,
        Option(
            metavar="NAME|FOLDER",
            help="Score saved flow: OpenSceneFlow's arrays of this name, or a folder of SCENE/SWEEP.npy or .npz files. "
            "May be repeated.",
        ),
    ] = None,
    flow: Annotated[
        list[FlowKind] | None,
        Option(
            case_sensitive=False,
            help="What the predictions hold: once for all, or once for each.",
            show_default="total for OpenSceneFlow's arrays",
        ),
    ] = None,
) -> None:
    """Score models on stores with the paper's metrics."""
    settings = Settings.checked(device=device, backend=backend, range_m=range_m)
    saved = _saved_predictions(predictions or [], flow or [])
    if submit and (json or plots):
        raise UniflowError("--submit scores nothing: leave out --json and --plots, or run those by themselves")
    from uniflow_train.evaluation import evaluate as module
    from uniflow_train.evaluation.sweeps import Options
    from uniflow_train.evaluation.tables import print_report

    models: module.Models = [*saved, *(model or ())] or ["default"]
    setup = module.Setup(settings, Options(rate, every_other_beam, every), convention, live)
    if submit:
        count = module.submit(stores, models, setup, submit, leaderboard, not self_supervised, force, warn)
        say(f"Wrote {counted(count, 'sweep')} into {submit}")
    else:
        report = module.evaluate(stores, models, setup, module.Outputs(json, plots, force))
        print_report(report)
        for line in report["warnings"]:
            warn(line)


def _saved_predictions(given: list[Path], kinds: list[FlowKind]) -> list["Predictions"]:
    """OpenSceneFlow saves total flow. NumPy files have no default, as the field uses both kinds."""
    from uniflow_train.evaluation.predictions import Predictions
    from uniflow_train.evaluation.sources import SceneArrays, find_source

    if kinds and not given:
        raise UniflowError("--flow describes predictions: add --predictions, or leave it out")
    sources = [find_source(path) for path in given]
    if not kinds and all(isinstance(source, SceneArrays) for source in sources):
        kinds = [FlowKind.TOTAL]
    if len(kinds) == 1:
        kinds = kinds * len(sources)
    if len(kinds) != len(sources):
        raise UniflowError(
            "--predictions needs --flow, once or for each of them: total if it includes ego motion, else residual"
        )
    return [Predictions(source, kind is FlowKind.TOTAL) for source, kind in zip(sources, kinds, strict=True)]
