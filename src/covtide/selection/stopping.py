"""When to stop along a path of settings, given the held-out losses so far. The shares below are empirical."""

import numpy as np

_FLAT = 20  # a level stretch ends a path only after a fall of so many least gains
_CLEAR_RISE = 0.02  # of the fall so far; the far end of a path costs most, so one such rise ends an impatient search
_SMALL_GAIN = 0.05  # of the fall so far; after a larger gain the path goes on, since a first gain can dwarf all others
_SHARP_DECAY, _DECAY = 0.3, 0.9  # ratios of successive gains: too small to repay an expensive fit; safe to extrapolate


def has_passed_minimum(losses: list[float], patience: int, min_gain: float) -> bool:
    """Whether the loss has passed its minimum or levelled out. A flat start, with no edge yet, does not count."""
    best = int(np.argmin(losses))
    since = len(losses) - 1 - best
    if np.isinf(losses[best]):  # every fit so far has failed
        return since > 3 * patience
    fall, rise = losses[0] - losses[best], losses[-1] - losses[best]
    if len(losses) > 3 and max(losses[-3:]) - min(losses[-3:]) < min_gain < fall / _FLAT:
        return True
    return rise > 0 and (since >= patience or (patience <= 2 and rise > _CLEAR_RISE * fall > 0))


def cannot_beat(losses: list[float], best_loss: float, expensive: bool) -> bool:
    """Whether twice the geometric series of gains falls short of `best_loss`, or an `expensive` step would not pay."""
    if len(losses) < 3 or not np.isfinite(losses[-3:]).all():
        return False
    earlier, latest = losses[-3] - losses[-2], losses[-2] - losses[-1]
    if expensive and 0 < latest < min(_SHARP_DECAY * earlier, _SMALL_GAIN * (losses[0] - losses[-1])):
        return True
    return 0 < latest < _DECAY * earlier and losses[-1] - 2 * latest * earlier / (earlier - latest) > best_loss
