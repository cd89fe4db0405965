"""Takes the chosen measures of one case."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import onnc_wasm
from benchmarks import compiling, contenders, race
from benchmarks.cases import CLASSIC, THREADED, Case
from benchmarks.contenders import built_file
from benchmarks.results import Figures
from benchmarks.trial import Trial
from onnc_wasm.compiler import plan

# Who races for each measure of speed or memory.
_RACERS = {
    "node": ("node", "peer"),
    "simd128": ("simd128", "peer"),
    "wasmtime": ("wasmtime", "peer"),
    "native": ("node", "native"),
    "library": ("library", "native"),
    "threads": ("node", "node-2", "peer-2"),
    "twin": ("node", "twin"),
    "memory": ("node", "peer"),
}
MEASURES = (*_RACERS, "start", "size", "arena", "compile")
# Each of these costs another build, which only the models that have a target for it get.
_ONLY_FOR = {"threads": THREADED, "compile": CLASSIC}
_STARTS = 3


def measure(case: Case, measures: Collection[str], folder: Path, rounds: int) -> Figures:
    chosen = {each for each in measures if case.name in _ONLY_FOR.get(each, [case.name])}
    if case.twin is None:
        chosen.discard("twin")
    figures: Figures = {}
    if "arena" in chosen:
        figures |= _arena(case)
    if not chosen & (set(MEASURES) - {"arena"}):
        return figures

    trial = Trial(case, folder / "plain")
    if "compile" in chosen:
        cost = compiling.cold_build(trial.model, built_file(trial, "").parent)
        figures["compile.seconds"] = cost.seconds
    elif chosen - {"arena", "library"}:
        _build(trial)
    if "size" in chosen:
        figures |= _sizes(trial)
    if "start" in chosen:
        figures |= _first_results(trial)

    racers = [name for each in _RACERS if each in chosen for name in _RACERS[each]]
    trials = dict.fromkeys(racers, trial)
    if "threads" in chosen:
        trials["node-2"] = _build(Trial(case, folder / "threaded"), threads=True)
    if "library" in chosen:
        trials["library"] = _build(Trial(case, folder / "native"), target="native")
    if case.twin and "twin" in chosen:
        trials["twin"] = _build(Trial(case.twin, folder / "twin"))
    return figures | dict(_race(trials, rounds, with_memory="memory" in chosen))


def _build(trial: Trial, **packaging: Any) -> Trial:
    onnc_wasm.build(trial.model, built_file(trial, "").parent, **packaging, **trial.case.options)
    return trial


def _race(trials: dict[str, Trial], rounds: int, with_memory: bool) -> Iterator[tuple[str, float]]:
    with ExitStack() as running:
        workers = {
            name: running.enter_context(contenders.start(name, trial))
            for name, trial in trials.items()
        }
        times = race.race({name: worker.run_for for name, worker in workers.items()}, rounds)
        for name, worker in workers.items():
            yield f"ms.{name}", times[name]
            if with_memory and (peak := worker.peak_resident_bytes()):
                yield f"resident.{name}", peak


def _first_results(trial: Trial) -> Figures:
    times: dict[str, list[float]] = {"node": [], "peer": []}
    for _ in range(_STARTS):
        for name in times:
            with contenders.start(name, trial) as worker:
                times[name].append(worker.first_result_ms)
    return {f"start.{name}": median(each) for name, each in times.items()}


def _sizes(trial: Trial) -> Figures:
    return {
        "size.onnx": trial.model.stat().st_size,
        "size.wasm": built_file(trial, ".wasm").stat().st_size,
        "size.weight": built_file(trial, ".weight").stat().st_size,
    }


def _arena(case: Case) -> Figures:
    program = plan(case.file(), **case.options)
    figures: Figures = {"arena.size": program.arena_bytes, "arena.live": program.peak_live_bytes}
    if case.twin:
        figures["arena.twin"] = _arena(case.twin)["arena.size"]
    return figures
