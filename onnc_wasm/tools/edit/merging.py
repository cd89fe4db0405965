"""Glues two models together, output to input."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import GraphProto, TensorShapeProto, ValueInfoProto

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.edit import graphs, opsets
from onnc_wasm.tools.edit.files import editable

# An output of the first graph, and the input of the second that it feeds.
_Joint = tuple[ValueInfoProto, ValueInfoProto]


def merge(
    first: ModelSource, second: ModelSource, connections: Sequence[tuple[str, str]] = ()
) -> onnx.ModelProto:
    """Each connection is an output of `first` and an input of `second`.

    With none, ports of the same name are connected, or else all of them in order. The ports left
    over are the new model's.
    """
    model, addition = editable(first), editable(second)
    _agree_on_versions(model, addition)
    head, tail = model.graph, addition.graph
    joints = _joints(head, tail, connections or _obvious_connections(head, tail))
    _separate_sizes(head, tail, joints)
    _separate_names(head, tail, joints)

    feeds = {inlet.name: outlet.name for outlet, inlet in joints}
    graphs.keep_only(head.output, lambda port: port.name not in feeds.values())
    graphs.keep_only(tail.input, lambda port: port.name not in feeds)
    graphs.keep_only(tail.initializer, lambda default: default.name not in feeds)
    graphs.rename(tail, feeds)
    tail.ClearField("name")
    tail.ClearField("doc_string")
    head.MergeFrom(tail)
    keys = {entry.key for entry in model.metadata_props}
    model.metadata_props.extend(e for e in addition.metadata_props if e.key not in keys)
    return model


def _agree_on_versions(model: onnx.ModelProto, addition: onnx.ModelProto) -> None:
    for each in (model, addition):
        opsets.inline_functions(each)  # The two may define different functions of one name.
    for each, other in ((model, addition), (addition, model)):
        for domain, version in opsets.versions(other).items():
            opsets.require(each, domain, version)
    model.ir_version = max(model.ir_version, addition.ir_version)


def _obvious_connections(head: GraphProto, tail: GraphProto) -> list[tuple[str, str]]:
    outputs = [port.name for port in head.output]
    inputs = [port.name for port in graphs.inputs_to_feed(tail)]
    if same := [(name, name) for name in outputs if name in inputs]:
        return same
    if len(outputs) != len(inputs):
        raise Error(f"say which of the outputs {outputs} feeds which of the inputs {inputs}")
    return list(zip(outputs, inputs, strict=True))


def _joints(
    head: GraphProto, tail: GraphProto, connections: Sequence[tuple[str, str]]
) -> list[_Joint]:
    outlets = {port.name: port for port in head.output}
    inlets = {port.name: port for port in tail.input}
    joints = {}
    for output, input_name in connections:
        if output not in outlets:
            raise graphs.not_found("output of the first model", output, outlets)
        if input_name not in inlets:
            raise graphs.not_found("input of the second model", input_name, inlets)
        if input_name in joints:
            raise Error(f"the input {input_name!r} is connected twice")
        outlet, inlet = joints[input_name] = outlets[output], inlets[input_name]
        if not _fits(outlet.type, inlet.type):
            given, wanted = (onnx.helper.printable_type(port.type) for port in (outlet, inlet))
            raise Error(f"{output!r} is [{given}], but {input_name!r} takes [{wanted}]")
    return list(joints.values())


def _fits(given: onnx.TypeProto, wanted: onnx.TypeProto) -> bool:
    one, other = given.tensor_type, wanted.tensor_type
    if given.WhichOneof("value") != wanted.WhichOneof("value") or one.elem_type != other.elem_type:
        return False
    if not (one.HasField("shape") and other.HasField("shape")):
        return True
    return len(one.shape.dim) == len(other.shape.dim) and all(
        a.dim_value == b.dim_value or min(a.dim_value, b.dim_value) <= 0
        for a, b in zip(one.shape.dim, other.shape.dim, strict=True)
    )


def _separate_sizes(head: GraphProto, tail: GraphProto, joints: Sequence[_Joint]) -> None:
    """A named size of the second graph becomes what it is fed; any other stays its own."""
    meanings = {
        wanted.dim_param: given
        for outlet, inlet in joints
        for given, wanted in zip(_sizes([outlet]), _sizes([inlet]), strict=False)
        if given.dim_param or given.dim_value > 0
    }
    in_head, in_tail = _named_sizes(head), _named_sizes(tail)
    head_names, tail_names = ({size.dim_param for size in sizes} for sizes in (in_head, in_tail))
    taken = head_names | tail_names
    for name in sorted(head_names & tail_names - meanings.keys()):
        meanings[name] = TensorShapeProto.Dimension(dim_param=graphs.claim(name, taken))
    for size in in_tail:
        size.CopyFrom(meanings.get(size.dim_param, size))


def _sizes(ports: Iterable[ValueInfoProto]) -> list[TensorShapeProto.Dimension]:
    return [size for port in ports for size in port.type.tensor_type.shape.dim]


def _named_sizes(graph: GraphProto) -> list[TensorShapeProto.Dimension]:
    ports = (
        port
        for each in graphs.with_subgraphs(graph)
        for port in (*each.input, *each.output, *each.value_info)
    )
    return [size for size in _sizes(ports) if size.dim_param]


def _separate_names(head: GraphProto, tail: GraphProto, joints: Sequence[_Joint]) -> None:
    """Numbers the names that both graphs use. The new model's ports keep theirs where they can."""
    head_ports = {port.name for port in head.output} - {outlet.name for outlet, _ in joints}
    head_ports |= {port.name for port in head.input}
    in_head, in_tail = graphs.all_value_names(head), graphs.all_value_names(tail)
    taken = in_head | in_tail
    numbered = {name: graphs.claim(name, taken) for name in sorted(in_head & in_tail)}
    graphs.rename(head, {old: new for old, new in numbered.items() if old not in head_ports})
    graphs.rename(tail, {old: new for old, new in numbered.items() if old in head_ports})

    node_names = {node.name for node in head.node}
    for node in tail.node:
        if node.name:
            node.name = graphs.claim(node.name, node_names)
