"""Several models on several stores."""

import glob
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.loading import open_model
from uniflow_train.evaluation import leaderboard, plots
from uniflow_train.evaluation.live import LivePredictor
from uniflow_train.evaluation.metrics import CONVENTIONS, DEFAULT_CONVENTION
from uniflow_train.evaluation.mistakes import find_mistakes
from uniflow_train.evaluation.networks import predictor_of
from uniflow_train.evaluation.predictions import Predictions
from uniflow_train.evaluation.predictors import ModelPredictor, Predictor, ego_motion
from uniflow_train.evaluation.sweeps import Options, SweepRef, score, scored_sweeps
from uniflow_train.output import check_is_no_input, staged
from uniflow_train.progress import progress
from uniflow_train.stores.store import Scene, scene_paths

BASELINE = "ego-motion"

Models = Sequence[str | Predictions]
"""Each is anything that `model` takes, the baseline, or flow that was predicted elsewhere."""


@dataclass(frozen=True)
class Setup:
    """How models are run and scored. Of the settings, the device, the back end and the range apply."""

    settings: EstimatorSettings = field(default_factory=EstimatorSettings)
    options: Options = field(default_factory=Options)
    convention: str = DEFAULT_CONVENTION
    is_live: bool = False
    """Whether models run as in the node, and not as they were trained."""


class Outputs(NamedTuple):
    """What to write besides the printed tables."""

    json: Path | None = None
    plots: Path | None = None
    force: bool = False


_NO_OUTPUTS = Outputs()


def evaluate(stores: Sequence[Path], models: Models, setup: Setup, outputs: Outputs = _NO_OUTPUTS) -> dict[str, Any]:
    """Score each model on each store, and return what the JSON file holds. Every input is checked first."""
    with ExitStack() as stack:
        json_draft = None
        contents = [*plots.CONTENTS]
        if outputs.json:
            check_is_no_input(outputs.json, _inputs(stores, models))
            json_draft = stack.enter_context(staged(outputs.json, outputs.force))
            if outputs.plots and outputs.json.resolve().parent == outputs.plots.resolve():
                contents.append(glob.escape(outputs.json.name))
        plots_draft = outputs.plots and stack.enter_context(staged(outputs.plots, outputs.force, contents))
        sweeps = {str(store): scored_sweeps(store, setup.options) for store in stores}
        warnings = _check_predictions(models, [ref for refs in sweeps.values() for ref in refs], setup)
        predictors = dict(_named_predictor(model, setup) for model in models)
        convention = CONVENTIONS[setup.convention]
        results = []
        for model, predictor in predictors.items():
            for store, refs in sweeps.items():
                shown = progress(refs, f"{model} on {store}")
                results.append(
                    {"model": model, "store": store} | score(predictor, shown, convention, setup.options).report()
                )
        report = {
            "convention": {"name": setup.convention, **asdict(convention)},
            "options": asdict(setup.options) | {"range_m": setup.settings.range_m or None},
            "ways": {model: _way_of(predictor) for model, predictor in predictors.items()},
            "model_labelled": {store: found for store, refs in sweeps.items() if (found := _labellers(refs))},
            "warnings": warnings,
            "results": results,
        }
        if json_draft:
            json_draft.write_text(json.dumps(report, indent=2) + "\n")
        if plots_draft:
            plots.draw(report, plots_draft)
    return report


def submit(
    stores: Sequence[Path],
    models: Models,
    setup: Setup,
    path: Path,
    version: int,
    is_supervised: bool,
    force: bool,
    warn: Callable[[str], None] = lambda _: None,
) -> int:
    """Write a leaderboard's archive, and return how many sweeps it holds."""
    if len(models) > 1 or setup.options != Options():
        raise UniflowError(
            "an archive holds one model's flow on whole sweeps: give one --model, and nothing to leave out"
        )
    check_is_no_input(path, _inputs(stores, models))
    with staged(path, force) as draft:
        refs = [ref for store in stores for ref in leaderboard.submitted_sweeps(store, version)]
        if not refs:
            raise UniflowError("there is no sweep to submit: give scenes that have two sweeps or more")
        for line in _check_predictions(models, refs, setup):
            warn(line)
        leaderboard.write_archive(draft, _named_predictor(models[0], setup)[1], refs, version, is_supervised)
    return len(refs)


def load_predictor(model: str, settings: EstimatorSettings, is_live: bool = False) -> Predictor:
    """Load anything that `model` takes, or the baseline."""
    if model.lower().replace("_", "-") == BASELINE:
        return ego_motion
    settings = settings.model_copy(update={"model": model})
    if is_live:
        return LivePredictor(settings)
    opened, runtime = open_model(settings)
    return predictor_of(opened, has_weights=runtime.path is not None)


def _inputs(stores: Sequence[Path], models: Models) -> Iterator[Path]:
    yield from (path for store in stores for path in scene_paths(store))
    yield from (Path(model) for model in models if isinstance(model, str))


def _named_predictor(model: str | Predictions, setup: Setup) -> tuple[str, Predictor]:
    if isinstance(model, Predictions):
        return model.source.name, model
    return model, load_predictor(model, setup.settings, setup.is_live)


def _way_of(predictor: Predictor) -> str:
    """Return how a predictor comes by its flow, as the JSON file names it."""
    if isinstance(predictor, Predictions):
        return "total" if predictor.is_total else "residual"
    if isinstance(predictor, LivePredictor):
        return "live"
    if predictor is ego_motion:
        return "none"
    return "backwards" if isinstance(predictor, ModelPredictor) else "forwards"


def _check_predictions(models: Models, refs: Sequence[SweepRef], setup: Setup) -> list[str]:
    """Refuse predictions that cannot be scored, and return what looks wrong in the others."""
    saved = [model for model in models if isinstance(model, Predictions)]
    warnings = []
    if saved and (setup.options.rate_hz or setup.options.every_other_beam):
        raise UniflowError("--rate and --every-other-beam change what a model sees: leave them out with --predictions")
    if len(saved) == len(models) and (setup.is_live or setup.settings.range_m):
        raise UniflowError("--live and --range-m say how to run a model: add a --model, or leave them out")
    for predictions in saved:
        predictions.source.check_complete(refs)
        warnings += find_mistakes(predictions, refs)
    return warnings


def _labellers(refs: Sequence[SweepRef]) -> dict[str, int]:
    """Return how many of the sweeps were labelled by which weights. Ordinary labels are not listed."""
    counts = Counter[str]()
    for path, sweeps in Counter(ref.path for ref in refs).items():
        with Scene(path) as scene:
            if scene.labelled_by:
                counts[scene.labelled_by] += sweeps
    return dict(counts)
