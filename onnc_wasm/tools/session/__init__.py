"""`InferenceSession`: onnxruntime's Python API, over a build that the cache keeps."""

import enum
import numbers
import os
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from onnc_wasm import backend, compiler, host
from onnc_wasm.artifact.manifest import Product
from onnc_wasm.artifact.variants import FOR_WASMTIME
from onnc_wasm.errors import Error
from onnc_wasm.lower.nodes import registry
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.static.known import NeedsConstants
from onnc_wasm.reader import Bindings, read_proto
from onnc_wasm.reader.files import naming, read_into
from onnc_wasm.reader.tensors import TensorStore
from onnc_wasm.support.atomic import write_file
from onnc_wasm.tools.build import memo
from onnc_wasm.tools.session.signature import ModelMetadata, NodeArg, Signature, node_arg

PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only `intra_op_num_threads` counts. The others tune onnxruntime, and may be set freely."""

    intra_op_num_threads = inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These too tune onnxruntime."""


class InferenceSession:
    """Takes any size that the file leaves open. Calls from several threads take turns."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """As in onnxruntime, the CPU stands in for any provider that is not there."""
        self._options = SessionOptions()
        self._options.intra_op_num_threads = threads = _thread_count(sess_options)
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._open_bytes(bytes(path_or_bytes), threads or 1)
        elif isinstance(path_or_bytes, str | os.PathLike):
            self._open(Path(path_or_bytes), threads or 1)
        else:
            raise Error(f"a session takes a path or bytes, not {type(path_or_bytes).__name__}")

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs that are named, or else all, in a list."""
        known = self._signature.outputs
        if isinstance(output_names, str) or not isinstance(output_names, Iterable | None):
            raise Error(f"output_names must be a list of names or None, not {output_names!r}")
        names = list(() if output_names is None else output_names) or list(known)
        for name in names:
            if not isinstance(name, str) or name not in known:
                raise Error(f"no output is named {name!r}: the model gives {list(known)}")
        if getattr(run_options, "terminate", False):
            raise Error("the run was not started, since its options say `terminate`")
        results = self._model.run(self._signature.feeds(input_feed))
        return [self._signature.output(name, results) for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(node_arg, self._signature.inputs.values()))

    def get_outputs(self) -> list[NodeArg]:
        ports = self._model.manifest.outputs if isinstance(self._model, host.Model) else ()
        built = {port.name: port for port in ports}
        return [node_arg(y, built.get(name)) for name, y in self._signature.outputs.items()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None, since initializers are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._signature.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        """The CPU stands in for them all."""

    def _open_bytes(self, content: bytes, threads: int) -> None:
        """Through a file, so that the cache knows the model by the same hash."""
        with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as folder:
            write_file(path := Path(folder, "model.onnx"), content)
            try:
                self._open(path, threads)
            except Error as error:
                raise Error(str(error).replace(str(path), "the model's bytes")) from None

    def _open(self, path: Path, threads: int) -> None:
        self._model: host.Model | _EachShape
        proto = read_into(TensorStore(), path)[0]
        with naming(path):
            self._signature = signature = Signature(proto)
        del proto
        try:
            self._model = _load(path, signature.open_sizes, threads)
        except Error as error:
            may_help = signature.open_sizes or not signature.takes_shaped_tensors
            if not (may_help or isinstance(error, NeedsConstants)):
                raise
            if not backend.is_compatible(proto := read_proto(path)):
                raise
            self._model = _EachShape(proto, signature)


class _EachShape:
    """For a model that no one build can serve, as where an input's rank or values decide axes."""

    def __init__(self, proto: onnx.ModelProto, signature: Signature) -> None:
        self._proto, self._signature = proto, signature
        self._prepared, self._turn = backend.prepare(proto), threading.Lock()

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        checked = self._signature.checked(feeds)
        with self._turn:
            outputs = self._prepared.run(checked)
        return dict(zip((y.name for y in self._proto.graph.output), outputs, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return _EachShape, (self._proto, self._signature)


def _thread_count(options: Any) -> int:
    threads = 0 if options is None else getattr(options, "intra_op_num_threads", None)
    if not isinstance(threads, numbers.Integral) or threads < 0:
        raise Error("sess_options must be SessionOptions, with `intra_op_num_threads` 0 or more")
    return int(threads)


def _load(path: Path, open_sizes: list[str], threads: int) -> host.Model:
    """Builds only the module that wasmtime runs."""
    dims = dict.fromkeys(open_sizes, (0, None))
    packaging: dict[str, Any] = {"variants": FOR_WASMTIME[:1], "threads": threads > 1}

    def make() -> Product:
        return compiler.compile_model(path, Bindings(dims=dims), Options(), **packaging)

    key = "session", dims, packaging
    product = make() if registry.plugins else memo.fetch(path, key, make, native=False)[0]
    # From files, so that large weights are not held in memory twice.
    with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as folder:
        for name, content in product.files.items():
            write_file(Path(folder, name), content)
        del product
        return host.load(folder, threads)
