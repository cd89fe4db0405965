"""`onnc-wasm bench`."""

import argparse
import dataclasses
import functools
import json
import tempfile
from pathlib import Path

from onnc_wasm.cli import options as flags
from onnc_wasm.cli.status import status_line, warn
from onnc_wasm.errors import Error
from onnc_wasm.reader import Bindings
from onnc_wasm.tools.build import build
from onnc_wasm.tools.profile import bench
from onnc_wasm.tools.profile.engines import ENGINES
from onnc_wasm.tools.profile.workload import time_workload, warning_if_busy
from onnc_wasm.tools.run.compiling import BUILT_SUFFIXES, checks_of


def register(commands: flags.Commands) -> None:
    summary = "time a model or a build: its runs, its first result and its memory"
    parser = flags.add_command(commands, "bench", _bench, summary)
    flag = parser.add_argument
    flag("model", type=Path, metavar="DIR|MODEL.onnx")
    flag("inputs", nargs="*", metavar="INPUT", help="as for run; seeded values stand in for others")
    flag("--engine", choices=ENGINES, default=ENGINES[0])
    flag("--threads", type=flags.positive_integer, default=1, metavar="N")
    flag("--seconds", type=flags.number, default=2.0, help="how long to measure (default 2)")
    flag("--json", action="store_true", help="print the figures for scripts")
    flags.add_at_flag(parser, "time a size that varies at this value")
    flags.add_binding_flags(parser)
    flags.add_state_flags(parser)
    flags.add_tuning_flags(parser)
    parser.set_defaults(usual_tuning=flags.tuning(parser.parse_args(["."])))


def _bench(options: argparse.Namespace) -> None:
    bindings, tuning = flags.bindings(options) | flags.state(options), flags.tuning(options)
    warnings: list[str] = []  # These wait until the status line is gone.
    with status_line(), tempfile.TemporaryDirectory(prefix="onnc-wasm-") as temporary:
        if options.model.is_dir() or options.model.suffix in BUILT_SUFFIXES:
            if tuning != options.usual_tuning:
                raise Error("optimisations are chosen when a model is built, and this one has been")
            folder, sizes = options.model, Bindings(**bindings)
            manifest, checks = bench.manifest_of(folder, options.engine), []
        else:
            built = build(
                options.model, temporary, threads=options.threads > 1, **bindings, **tuning
            )
            folder, sizes, manifest = built.folder, Bindings(), built.manifest
            checks = checks_of(options.model, manifest, **bindings, **tuning)
        sizes = dataclasses.replace(sizes, dims={**sizes.dims, **dict(options.at)})
        how = {"engine": options.engine, "threads": options.threads, "seconds": options.seconds}
        measure = functools.partial(bench.time_build, folder, manifest, **how)
        with warning_if_busy(warnings.append, options.threads):
            timing = time_workload(manifest, options.inputs, sizes, checks, measure)
    print(json.dumps(dataclasses.asdict(timing)) if options.json else bench.as_text(timing))
    for warning in warnings:
        warn(warning)
