"""Compiles a model, runs it on each set of inputs, and compares."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnc_wasm.artifact.abi import MESSAGES, Status
from onnc_wasm.errors import Error
from onnc_wasm.formats.archives import ARCHIVE_SUFFIXES, unpack
from onnc_wasm.formats.arrays import Array, is_float
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.host import Model, feeds
from onnc_wasm.reader import Bindings, ModelSource, read_sound_proto
from onnc_wasm.reader.bindings import initialized_inputs
from onnc_wasm.tools.edit.files import as_proto
from onnc_wasm.tools.run.compiling import bindings_for, checks_of, run_on, stays_open
from onnc_wasm.tools.run.inputs import read_inputs
from onnc_wasm.tools.run.sizing import candidates, first_accepted
from onnc_wasm.tools.run.slots import graph_slots
from onnc_wasm.tools.verify import zoo
from onnc_wasm.tools.verify.compare import tolerance_of
from onnc_wasm.tools.verify.locating import locate
from onnc_wasm.tools.verify.stand_ins import random_nodes, with_stand_ins
from onnc_wasm.tools.verify.trial import Candidate, Expected, Trial
from onnc_wasm.tools.verify.verdict import Check, Verdict
from onnc_wasm.tools.verify.words import with_accepted_words


def verify(
    source: ModelSource,
    *,
    inputs: Sequence[str] = (),
    preprocessing: Preprocessing | None = None,
    runs: int = 3,
    seed: int = 0,
    tolerance: float | None = None,
    target: str = "wasm",
    products: str | None = None,
    **bindings: Any,
) -> Verdict:
    """Checks a folder or an archive against its test data, and any other model against onnxruntime.

    The verdict is true only if every output agrees. `inputs` are files, as `onnc-wasm run` takes
    them, to use in place of seeded values; `bindings` are build's dims, shapes, consts and outputs.
    With build's `products`, the tolerance is that of float16 unless one is given.
    """
    if products and tolerance is None:
        tolerance = tolerance_of("float16")
    given = Bindings(**bindings)
    with _opened(source, given.outputs) as (model, data_sets):
        subject = Candidate(model, given, target, tolerance, products)
        steady = replace(subject, model=with_stand_ins(model))
        if data_sets and not inputs and not given.outputs:
            verdict = _judge("its test data", _stored_trials(subject, data_sets), given)
            if not _differs_by_its_draws(verdict, subject):
                return verdict
            trials = _stored_trials(steady, data_sets, only_inputs=True)
        else:
            trials = _seeded_trials(steady, inputs, preprocessing or Preprocessing(), runs, seed)
        verdict = _judge("onnxruntime", trials, given)
    return replace(verdict, has_stand_ins=steady.model is not model)


def _differs_by_its_draws(verdict: Verdict, subject: Candidate) -> bool:
    """Whether random numbers go into every output that is not as the test data has it."""
    wrong = {check.output for check in verdict.checks if not check.agrees}
    parts = (as_proto(subject.reference.part([name])) for name in wrong)
    return bool(wrong and random_nodes(subject.model)) and all(map(random_nodes, parts))


@contextlib.contextmanager
def _opened(
    source: ModelSource, outputs: Sequence[str]
) -> Iterator[tuple[onnx.ModelProto, list[Path]]]:
    """The model, and the folders of its test data."""
    path = None if isinstance(source, onnx.ModelProto) else Path(source)
    if path and path.is_dir():
        model = zoo.find_model(path)
        yield read_sound_proto(model, outputs), zoo.find_data_sets(model)
    elif path and path.suffix.lower() in ARCHIVE_SUFFIXES:
        with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as folder:
            unpack(path, Path(folder))
            try:
                with _opened(folder, outputs) as opened:
                    yield opened
            except Error as error:  # The user knows the archive, not where it was unpacked.
                raise Error(str(error).replace(folder, os.fspath(path))) from error
    else:
        yield read_sound_proto(source, outputs), []


def _stored_trials(
    subject: Candidate, folders: Sequence[Path], only_inputs: bool = False
) -> Iterator[Trial]:
    slots = graph_slots(subject.model.graph, replace(subject.bindings, consts={}))
    is_open = stays_open(subject.model, subject.bindings)
    with contextlib.ExitStack() as stack:
        built_for = None
        for folder in folders:
            inputs = zoo.read_inputs(folder, slots)
            outputs = zoo.read_outputs(folder, subject.outputs)
            free = {k: a for k, a in inputs.items() if k not in subject.bindings.consts}
            bindings = bindings_for(subject.model, {} if is_open else free, subject.bindings)
            needs = bindings.shapes, {k: np.asarray(a).tolist() for k, a in bindings.consts.items()}
            bound = replace(subject, bindings=bindings)
            if needs != built_for:
                stack.close()
                modules, built_for = stack.enter_context(bound.compiled()), needs
            expected = Expected(bound, free, outputs, is_test_data=True)
            if only_inputs:
                expected = bound.expected(free, subject.outputs)
            for file, module in modules.items():
                yield Trial(folder.name, file, run_on(module, free), expected)


def _seeded_trials(
    subject: Candidate, files: Sequence[str], steps: Preprocessing, runs: int, seed: int
) -> Iterator[Trial]:
    graph, bindings = subject.model.graph, subject.bindings
    initialized = initialized_inputs(graph, bindings)
    given = read_inputs(files, graph_slots(graph, bindings), steps, initialized=initialized)
    subject = replace(subject, bindings=bindings_for(subject.model, given, bindings))
    always_nan = set(subject.outputs)
    with subject.compiled(capped=not given) as modules:
        first = next(iter(modules.values()))
        checks = checks_of(subject.model, first.manifest, **vars(subject.bindings))
        for run in range(runs):
            tries = (
                with_accepted_words(subject.reference, given | each, each, seed + run)
                for each in candidates(first.manifest, given, seed, run, checks)
            )
            expected = _accepted(subject, first, tries)
            inputs, seeded = expected.inputs, expected.inputs.keys() - given.keys()
            always_nan &= {
                name
                for name, array in expected.values.items()
                if is_float(array.dtype) and array.size and np.isnan(array).all()
            }
            name = f"seeded inputs {run}{_sizes_text(first, inputs)}" if seeded else "given inputs"
            for file, module in modules.items():
                yield Trial(name, file, run_on(module, inputs), expected)
            if not seeded:
                break
    if runs > 0 and always_nan:
        raise Error(
            f"onnxruntime gives only NaN for output {min(always_nan)!r}, so agreement would "
            "prove nothing; --input FILE gives inputs that suit the model"
        )


def _accepted(subject: Candidate, model: Model, tries: Iterator[dict[str, Array]]) -> Expected:
    """The first inputs that onnxruntime takes.

    It has no cap on memory and is slow to start, so the compiled model sifts them. Of those that
    this refuses it sees the first, lest a wrong refusal be passed over.
    """
    has_refused = False

    def attempt(inputs: dict[str, Array]) -> Expected:
        nonlocal has_refused
        try:
            if model.manifest.is_open:
                run_on(model, inputs)
        except Error as error:
            if has_refused or str(error).startswith(MESSAGES[Status.OUT_OF_MEMORY]):
                raise
            has_refused = True
        return subject.expected(inputs, subject.outputs)

    return first_accepted(tries, attempt, "--input FILE gives inputs that suit the model")


def _sizes_text(model: Model, inputs: dict[str, Array]) -> str:
    manifest = model.manifest
    found = feeds.sizes(manifest, (inputs[port.name] for port in manifest.inputs))
    return f" at {manifest.sizes_text(found)}" if manifest.typical_sizes else ""


def _judge(reference: str, trials: Iterator[Trial], given: Bindings) -> Verdict:
    checks: list[Check] = []
    fixed: set[str] = set()
    failed = None
    for trial in trials:
        found = [
            Check(trial.name, trial.module, output, **vars(comparison))
            for output, comparison in trial.comparisons().items()
        ]
        if failed is None and not all(check.agrees for check in found):
            failed = trial
        checks += found
        fixed |= trial.expected.subject.bindings.consts.keys() - given.consts.keys()
    fault = locate(failed) if failed else None
    return Verdict(reference, tuple(checks), tuple(sorted(fixed)), fault)
