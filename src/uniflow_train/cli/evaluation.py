"""The verb that scores models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_train.choices import Convention
from uniflow_train.cli.options import Force
from uniflow_train.cli.printing import counted


def evaluate(
    stores: Annotated[list[Path], Argument(help="Stores, or single scenes.")],
    model: Annotated[
        list[str] | None,
        Option(help="Weights, default, or ego-motion for `nothing moves`. May be repeated.", show_default="default"),
    ] = None,
    convention: Annotated[
        Convention, Option(case_sensitive=False, help="Whose regions, averaging and buckets to follow.")
    ] = Convention.AV2,
    rate: Annotated[float | None, Option(min=0.1, help="Show the model only this many sweeps a second.")] = None,
    every_other_beam: Annotated[bool, Option("--every-other-beam", help="Remove the odd beams first.")] = False,
    range_m: Annotated[float, Option(help="Move the grid's sides to this distance. 0: the model's own.")] = 0.0,
    every: Annotated[int, Option(min=1, help="Score only every N-th sweep.")] = 1,
    json: Annotated[Path | None, Option(help="Also write every figure into this file.")] = None,
    plots: Annotated[Path | None, Option(help="Also draw them into this folder.")] = None,
    submit: Annotated[Path | None, Option(help="Write this archive for a leaderboard, instead of scoring.")] = None,
    leaderboard: Annotated[int, Option(min=1, max=3, help="The archive's version.")] = 1,
    self_supervised: Annotated[bool, Option("--self-supervised", help="Say so in a version 2 archive.")] = False,
    device: Annotated[str, Option(help=Settings.model_fields["device"].description)] = "auto",
    backend: Annotated[str, Option(help=Settings.model_fields["backend"].description)] = "auto",
    force: Force = False,
) -> None:
    """Score models on stores with the paper's metrics."""
    settings, models = Settings.checked(device=device, backend=backend, range_m=range_m), model or ["default"]
    if submit and (json or plots):
        raise UniflowError("--submit scores nothing: leave out --json and --plots, or run those by themselves")
    from uniflow_train.evaluation import evaluate as module
    from uniflow_train.evaluation.tables import print_report
    from uniflow_train.scoring.sweeps import Options

    setup = module.Setup(settings, Options(rate, every_other_beam, every), convention.value)
    if submit:
        count = module.submit(stores, models, setup, submit, leaderboard, not self_supervised, force)
        print(f"Wrote {counted(count, 'sweep')} into {submit}")
    else:
        print_report(module.evaluate(stores, models, setup, module.Outputs(json, plots, force)))
