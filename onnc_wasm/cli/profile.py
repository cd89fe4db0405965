"""`onnc-wasm profile`."""

import argparse
import functools
from pathlib import Path

from onnc_wasm import compiler
from onnc_wasm.artifact.variants import VARIANTS
from onnc_wasm.cli import options as flags
from onnc_wasm.cli.status import warn
from onnc_wasm.codegen.emit import describe
from onnc_wasm.reader import Bindings
from onnc_wasm.support.atomic import check_output, write_file
from onnc_wasm.tools.profile.calls import chrome_trace, table, time_calls
from onnc_wasm.tools.profile.engines import ENGINES
from onnc_wasm.tools.profile.workload import time_workload, warning_if_busy
from onnc_wasm.tools.run.files import files_read


def register(commands: flags.Commands) -> None:
    parser = flags.add_command(commands, "profile", _profile, "time each kernel call of a model")
    flag = parser.add_argument
    flag("model", type=Path, metavar="MODEL.onnx")
    flag("inputs", nargs="*", metavar="INPUT", help="as for run; seeded values stand in for others")
    flag("--engine", choices=ENGINES, default=ENGINES[0])
    flag("--variant", choices=list(VARIANTS), help="which module; by default the engine's best")
    flag("--seconds", type=flags.number, default=2.0, help="how long to measure (default 2)")
    flag("--top", type=flags.positive_integer, metavar="K", help="list only the K slowest calls")
    flag("--trace", type=Path, metavar="FILE.json", help="also write a Chrome trace")
    flags.add_at_flag(parser, "time a size that varies at this value")
    flags.add_binding_flags(parser)
    flags.add_state_flags(parser)
    flags.add_tuning_flags(parser)


def _profile(options: argparse.Namespace) -> None:
    check_output(options.trace, files_read(options.model, options.inputs), options.plugin)
    program = compiler.plan(options.model, **flags.compiling(options), **flags.state(options))
    manifest, sizes = describe(program, "model"), Bindings(dict(options.at))
    how = {"engine": options.engine, "variant": options.variant, "seconds": options.seconds}
    measure = functools.partial(time_calls, program, at=dict(options.at), **how)
    with warning_if_busy(warn):
        times = time_workload(manifest, options.inputs, sizes, program.graph.checks, measure)
    if options.trace:
        write_file(options.trace, chrome_trace(times).encode())
    print(table(times, options.top))
