"""Inserts one operator between named nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike
from onnx import AttributeProto, helper, numpy_helper

from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.reader.model import domain_of, find_schema
from onnc_wasm.tools.edit import files, graphs

# Name, type and shape.
Variable = tuple[str, DTypeLike, Sequence[int | str | None]]
# A node, one of its outputs, another node and one of its inputs.
Connection = tuple[str, str, str, str]
_LISTS = {
    AttributeProto.FLOAT: AttributeProto.FLOATS,
    AttributeProto.INT: AttributeProto.INTS,
    AttributeProto.STRING: AttributeProto.STRINGS,
}


def add_node(
    source: ModelSource,
    operator: str,
    name: str,
    *,
    inputs: Sequence[Variable] = (),
    outputs: Sequence[Variable] = (),
    attributes: Mapping[str, Any] | None = None,
    sources: Sequence[Connection] = (),
    destinations: Sequence[Connection] = (),
) -> onnx.ModelProto:
    """`sources` lead into the new node and `destinations` out of it.

    Its other variables become inputs and outputs of the graph. In a connection, the name of a value
    can stand for its node: that reaches unnamed nodes, and the graph's own inputs and outputs.
    """
    model = files.load(source)
    graph = model.graph
    unused_inputs = [value for value in graph.inputs if not value.uses()]
    input_ports, output_ports = _ports(inputs), _ports(outputs)
    if not output_ports:
        raise Error("the new node needs at least one output variable")
    if name and any(node.name == name for node in graph):
        raise Error(f"there is already a node named {name!r}")

    feeds: dict[ir.Value | None, ir.Value] = {}
    for producer, value, consumer, variable in sources:
        port = _own_end(name, input_ports, consumer, variable, "input")
        if port in feeds:
            raise Error(f"the input variable {variable!r} is connected twice")
        feeds[port] = _source(graph, producer, value)
    open_inputs = [port for port in input_ports.values() if port not in feeds]
    taken = graphs.value_names(graph)
    for port in (*open_inputs, *output_ports.values()):
        if graphs.claim(graphs.name_of(port), taken) != port.name:
            raise Error(f"there is already a value named {port.name!r}; choose another name")
    for producer, variable, consumer, value in destinations:
        port = _own_end(name, output_ports, producer, variable, "output")
        _redirect(graph, consumer, value, port)

    domain, _, operator = operator.rpartition(".")
    domain = domain_of(domain)
    schema = find_schema(domain, operator, model.opset_imports.setdefault(domain, 1))
    given = (_attribute(key, value, schema) for key, value in (attributes or {}).items())
    operands = (input_ports.get(variable) for variable, _, _ in inputs)
    node = ir.Node(
        domain,
        operator,
        [feeds.get(port, port) for port in operands],
        [ir.serde.deserialize_attribute(each) for each in given],
        outputs=[output_ports.get(variable) or ir.val("") for variable, _, _ in outputs],
        name=name,
    )
    connected = {variable for _, variable, _, _ in destinations}
    graph.append(node)
    graph.inputs.extend(open_inputs)
    graph.outputs.extend(port for key, port in output_ports.items() if key not in connected)
    graphs.forget_inner_shapes(graph)  # Those after the new node may have changed.
    graphs.sort(graph, f"the graph would have a cycle through {name!r}")
    graphs.prune(model, unused_inputs)
    return files.as_proto(model)


def _ports(variables: Sequence[Variable]) -> dict[str, ir.Value]:
    """A variable with an empty name only holds the place of an optional one."""
    ports = {}
    for name, dtype, shape in variables:
        if name in ports:
            raise Error(f"the variable {name!r} is given twice")
        try:
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            if name:
                declared = helper.make_tensor_value_info(name, element, shape)
                ports[name] = ir.serde.deserialize_value_info_proto(declared, None)
        except (TypeError, ValueError) as error:
            raise Error(f"variable {name!r}: {error}") from None
    return ports


def _own_end(
    new_node: str, ports: Mapping[str, ir.Value], node: str, variable: str, side: str
) -> ir.Value:
    if node != new_node:
        raise Error(f"a connection names {node!r} where the new node, {new_node!r}, belongs")
    return graphs.pick(f"{side} variable", variable, ports.values())


def _source(graph: ir.Graph, producer: str, name: str) -> ir.Value:
    if producer == name and (value := graphs.by_name(graphs.own_values(graph)).get(name)):
        return value
    results = [value for node in _nodes(graph, producer) for value in node.outputs]
    return graphs.pick(f"output of node {producer!r}", name, results)


def _redirect(graph: ir.Graph, consumer: str, name: str, replacement: ir.Value) -> None:
    """Makes a node, or the graph's output, take `replacement` in the place of the named value."""
    if consumer == name and (output := graphs.by_name(graph.outputs).get(name)):
        graph.outputs[graph.outputs.index(output)] = replacement
        return
    nodes = _nodes(graph, consumer)
    operands = [value for node in nodes for value in graphs.reads(node)]
    value = graphs.pick(f"input of node {consumer!r}", name, operands)
    readers = {each for node in nodes for each in graphs.with_inner_nodes(node)}
    for reader, index in value.uses():
        if reader in readers:
            reader.replace_input_with(index, replacement)


def _nodes(graph: ir.Graph, name: str) -> list[ir.Node]:
    """The nodes of that name, or else the one with such an output."""
    found = [node for node in graph if name and node.name == name]
    found = found or [node for node in graph if name in graphs.by_name(node.outputs)]
    if not found:
        labels = ([node.name] if node.name else graphs.by_name(node.outputs) for node in graph)
        raise graphs.not_found("node", name, {label for each in labels for label in each})
    return found


def _attribute(name: str, value: Any, schema: onnx.defs.OpSchema | None) -> AttributeProto:
    """`alpha=1` is a float and Constant's `value=[1, 2]` a tensor, because the schema says so."""
    try:
        if isinstance(value, onnx.TensorProto | onnx.GraphProto):
            return helper.make_attribute(name, value)
        array = np.asarray(value)
        if schema is not None and name in schema.attributes:
            declared: Any = schema.attributes[name].type  # onnx's stubs omit its __int__.
            return _of_kind(name, array, int(declared))
        return _of_kind(name, array, _natural_kind(array))
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"attribute {name!r}: {error}") from None


def _natural_kind(array: np.ndarray) -> int:
    if array.ndim > 1:
        return AttributeProto.TENSOR
    if array.dtype.kind in "biu":
        single = AttributeProto.INT
    else:
        single = AttributeProto.STRING if array.dtype.kind in "SU" else AttributeProto.FLOAT
    return _LISTS[single] if array.ndim else single


def _of_kind(name: str, array: np.ndarray, kind: Any) -> AttributeProto:
    if kind == AttributeProto.TENSOR:
        return helper.make_attribute(name, numpy_helper.from_array(array))
    values = array.ravel().tolist()
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        values = [float(value) for value in values]
    elif kind in (AttributeProto.INT, AttributeProto.INTS):
        if any(value != int(value) for value in values):
            raise ValueError(f"it takes whole numbers, not {array.tolist()!r}")
        values = [int(value) for value in values]
    elif kind not in (AttributeProto.STRING, AttributeProto.STRINGS):
        raise ValueError(f"it takes a {AttributeProto.AttributeType.Name(kind).lower()}")
    if kind not in _LISTS:
        return helper.make_attribute(name, values, attr_type=kind)
    if len(values) != 1:
        raise ValueError(f"it takes one value, not {len(values)}")
    return helper.make_attribute(name, values[0], attr_type=kind)
