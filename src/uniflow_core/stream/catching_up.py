"""Which of the steps that were skipped under overload are still worth preparing. The others cost nothing."""

from collections.abc import Sequence

from uniflow_core.preprocess.prepared import InputSpec

MAX_INTERVAL_NS = 125_000_000
"""The models are made for 10 Hz, and over much longer they miss fast objects. It spans three sweeps at 25 Hz."""


def needed(ages_ns: Sequence[int], known_age_ns: int | None, spec: InputSpec, max_gap_ns: float) -> Sequence[int]:
    """Return the indices of the skipped steps that the next one should be compared with.

    Ages count back from that next step: the skipped ones', oldest first, and that of the newest step in the history,
    if it is of any use. Steps that were estimated serve as history for free, so they are preferred.
    """
    if known_age_ns is not None and 0 < known_age_ns <= max_gap_ns:
        if known_age_ns <= MAX_INTERVAL_NS:
            return []
        # One step about halfway makes the known one the older sweep. Late models want all theirs evenly spaced.
        ratios = {
            index: known_age_ns / age_ns
            for index, age_ns in enumerate(ages_ns)
            if spec.min_interval_ns <= age_ns <= MAX_INTERVAL_NS and 1.5 <= known_age_ns / age_ns < spec.history + 0.5
        }
        if ratios and not spec.is_late:
            return [min(ratios, key=lambda index: abs(ratios[index] - 2))]
    return range(len(ages_ns))[-spec.history :]
