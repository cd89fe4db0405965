"""`onnc-wasm profile`."""

import argparse
from pathlib import Path

from onnc_wasm import compiler
from onnc_wasm.artifact.variants import VARIANTS
from onnc_wasm.cli import options as flags
from onnc_wasm.cli.options import number, positive_integer
from onnc_wasm.cli.status import warn
from onnc_wasm.codegen.emit import describe
from onnc_wasm.reader import Bindings
from onnc_wasm.support.atomic import check_output, write_file
from onnc_wasm.tools.profile import report
from onnc_wasm.tools.profile.calls import time_calls
from onnc_wasm.tools.profile.engines import ENGINES
from onnc_wasm.tools.profile.workload import warning_if_busy, workload
from onnc_wasm.tools.run.files import files_read


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "time each kernel call of a model"
    parser = commands.add_parser("profile", help=summary, description=summary)
    flag = parser.add_argument
    flag("model", type=Path, metavar="MODEL.onnx")
    flag("inputs", nargs="*", metavar="INPUT", help="as for run; seeded values stand in for others")
    flag("--engine", choices=ENGINES, default=ENGINES[0])
    flag("--variant", choices=list(VARIANTS), help="which module; by default the engine's best")
    flag("--seconds", type=number, default=2.0, help="how long to measure (default 2)")
    flag("--top", type=positive_integer, metavar="K", help="list only the K slowest calls")
    flag("--trace", type=Path, metavar="FILE.json", help="also write a Chrome trace")
    flags.add_binding_flags(parser)
    flags.add_tuning_flags(parser)
    parser.set_defaults(handler=_profile)


def _profile(options: argparse.Namespace) -> int:
    check_output(options.trace, files_read(options.model, options.inputs), options.plugin)
    program = compiler.plan(options.model, **flags.bindings(options), **flags.tuning(options))
    manifest = describe(program, "model")
    inputs = workload(manifest, options.inputs, Bindings())
    with warning_if_busy(warn):
        times = time_calls(
            program, inputs, engine=options.engine, variant=options.variant, seconds=options.seconds
        )
    if options.trace:
        write_file(options.trace, report.chrome_trace(times).encode())
    print(report.table(times, options.top))
    return 0
