"""Times contenders in turn, so that a machine whose speed drifts treats them all alike."""

from collections.abc import Callable, Mapping
from statistics import median

# Runs a model for that many seconds, or once if that takes longer, and gives each run's time.
Runner = Callable[[float], list[float]]

ROUNDS = 7
_TURN_SECONDS = 0.12
_WARM_TURN_SECONDS = 0.2
_STEADY_TURNS = 3
_MAX_WARM_TURNS = 15
_GAIN_THAT_COUNTS = 0.03


def race(runners: Mapping[str, Runner], rounds: int = ROUNDS) -> dict[str, float]:
    """Each runner's median over the rounds, of its median within a turn."""
    for runner in runners.values():
        _warm(runner)
    turns: dict[str, list[float]] = {name: [] for name in runners}
    for index in range(rounds):
        # Back and forth, so that nobody always inherits the same neighbour's caches.
        for name in list(runners)[:: -1 if index % 2 else 1]:
            turns[name].append(median(runners[name](_TURN_SECONDS)))
    return {name: median(times) for name, times in turns.items()}


def _warm(runner: Runner) -> None:
    """Runs until a few turns in a row bring no gain: V8 optimises hot code in the background."""
    best, turns_without_gain = float("inf"), 0
    for _ in range(_MAX_WARM_TURNS):
        latest = median(runner(_WARM_TURN_SECONDS))
        gained = latest < best * (1 - _GAIN_THAT_COUNTS)
        best, turns_without_gain = min(best, latest), 0 if gained else turns_without_gain + 1
        if turns_without_gain == _STEADY_TURNS:
            return
