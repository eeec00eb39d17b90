"""What happened to a recording's clouds, for the summary and the warnings."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from uniflow_core.common.diagnostics import Issue
from uniflow_core.common.errors import UniflowError
from uniflow_core.health.self_check import FAULTS, SHARES
from uniflow_core.stream.dropped import Drop
from uniflow_core.stream.flow_stream import Annotated

_COSTLY = (*Drop, Issue.NO_HISTORY)
_MAX_CHOICES = 20


@dataclass
class Report:
    """What happened to a bag's clouds."""

    clouds: int = 0
    points: int = 0
    seconds: list[float] = field(default_factory=list)
    """Spent on each step."""
    shares: list[list[float]] = field(default_factory=list)
    """Each estimated step's SHARES."""
    choices: list[str] = field(default_factory=list)
    """What was inferred, in order."""
    counts: Counter[Issue | Drop] = field(default_factory=Counter)
    reasons: dict[Issue | Drop, str] = field(default_factory=dict)
    """The last for each issue."""
    invalid_transform: str = ""
    skipped: int = 0
    """Clouds that could not be read."""
    skip_reason: str = ""
    """The first one's."""
    omissions: list[str] = field(default_factory=list)
    """What else of the input was left out."""
    has_hindsight: bool = False
    """With it, the sweep after a break is estimated too."""

    def counted(self, steps: Iterator[list[Annotated]]) -> Iterator[list[Annotated]]:
        """Pass a run's steps on, and count them. In the end, refuse a run that estimated nothing."""
        for step in steps:
            self.clouds += len(step)
            self.points += sum(len(annotated.cloud) for annotated in step)
            if (quality := step[0].quality) and not math.isnan(quality.aligned):
                self.shares.append([getattr(quality, name) for name in SHARES])
            yield step
        self._check()

    def note(self, issue: Issue | Drop, reason: str, count: int = 1) -> None:
        """Count an issue."""
        self.counts[issue] += count
        self.reasons[issue] = reason

    def inform(self, choice: str) -> None:
        """Keep a choice."""
        if choice not in self.choices and len(self.choices) < _MAX_CHOICES:
            self.choices.append(choice)

    def omit(self, line: str) -> None:
        """Keep a line about a part of the input that is left out."""
        if line not in self.omissions:
            self.omissions.append(line)

    def _check(self) -> None:
        if not self.clouds or (self.skipped and self.clouds == 1):
            cause = self.skip_reason or self.omissions[-1]
            raise UniflowError(f"{'only one' if self.clouds else 'no'} cloud can be read, because {cause}")
        if not self.seconds:
            cause = self.invalid_transform or next(
                self.reasons[each] for each in (Drop.NO_TRANSFORM, *Drop) if each in self.reasons
            )
            raise UniflowError(f"no cloud has a transform, because {cause}")
        if self.counts[Issue.NO_HISTORY] >= max(1, len(self.seconds) - 1):
            raise UniflowError(f"no cloud can be compared with another, because {self.reasons[Issue.NO_HISTORY]}")

    def warnings(self) -> list[str]:
        """Return what the user should know of a run that succeeded."""
        reasons, counts = self.reasons, self.counts
        lines = list(self.omissions)
        if self.skipped:
            total = self.clouds + self.skipped
            lines.append(f"{self.skipped} of {total} clouds are skipped, the first because {self.skip_reason}")
        for each in (each for each in _COSTLY if each in reasons):
            is_mended = self.has_hindsight and each is Issue.NO_HISTORY
            outcome = "follow a break, which no track crosses" if is_mended else "are not estimated"
            lines.append(f"{counts[each]} of {self.clouds} clouds {outcome}, because {reasons[each]}")
        lines += [
            f"in {counts[each]} of {len(self.seconds)} sweeps, {reason}" if each in FAULTS else reason
            for each, reason in reasons.items()
            if each not in _COSTLY
        ]
        return lines + [self.invalid_transform] * bool(self.invalid_transform)
