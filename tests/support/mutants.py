"""Damages a model's graph while keeping it a well-formed protobuf."""

import random
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

INTEGERS = [-(2**63), -(2**31), -70, -3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 7, 70]
INTEGERS += [10**5, 10**9, 2**31 - 1, 2**31, 2**40, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e6, 1e30, np.inf, -np.inf, np.nan]
WORDS = [b"", b"\xff", b"none", b"SAME_UPPER", b"VALID", b"reflect", b"linear", b"max", b"ij->ji"]
SCHEMAS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def mutant(model: onnx.ModelProto, seed: int) -> onnx.ModelProto:
    """A copy with one to three changes."""
    rng, result = random.Random(seed), onnx.ModelProto()
    result.CopyFrom(model)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        graph = rng.choice([graph for graph in _graphs(result.graph) if graph.node] or [None])
        if graph is not None:
            rng.choice(_CHANGES)(rng, result, graph)
    return result


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _edited(rng, items, choices):
    """A list with one item replaced, added or dropped."""
    items, at = list(items), rng.randrange(len(items) + 1)
    items[at : at + rng.choice([0, 1, 1, 1])] = [rng.choice(choices)] * (rng.random() < 0.8)
    return items


def _attribute_value(rng, _model, graph):
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for attribute in rng.sample(attributes, min(len(attributes), 1)):
        _set(rng, attribute)


def _set(rng, attribute):
    match attribute.type:
        case AttributeProto.INT:
            attribute.i = rng.choice(INTEGERS)
        case AttributeProto.FLOAT:
            attribute.f = rng.choice(FLOATS)
        case AttributeProto.STRING:
            attribute.s = rng.choice(WORDS)
        case AttributeProto.INTS:
            attribute.ints[:] = _edited(rng, attribute.ints, INTEGERS)
        case AttributeProto.FLOATS:
            attribute.floats[:] = _edited(rng, attribute.floats, FLOATS)
        case AttributeProto.STRINGS:
            attribute.strings[:] = _edited(rng, attribute.strings, WORDS)
        case AttributeProto.TENSOR:
            _change_tensor(rng, attribute.t)


def _attribute_set(rng, _model, graph):
    """Drops an attribute, gives it another type, or adds one that the operator knows."""
    node = rng.choice(graph.node)
    if node.attribute and rng.random() < 0.3:
        del node.attribute[rng.randrange(len(node.attribute))]
    elif node.attribute and rng.random() < 0.2:
        rng.choice(node.attribute).type = rng.choice(AttributeProto.AttributeType.values())
    elif onnx.defs.has(node.op_type, node.domain):
        known = onnx.defs.get_schema(node.op_type, node.domain).attributes
        for name in rng.sample(sorted(known), min(len(known), 1)):
            _set(rng, node.attribute.add(name=name, type=int(known[name].type)))


def _constant(rng, _model, graph):
    if graph.initializer:
        _change_tensor(rng, rng.choice(graph.initializer))


def _change_tensor(rng, tensor):
    try:
        array = numpy_helper.to_array(tensor).copy()
    except (ValueError, TypeError, KeyError):  # An earlier change has broken it.
        return
    way = rng.random()
    if way < 0.55 and array.size and array.dtype.kind in "if":
        value = np.array(rng.choice(INTEGERS if array.dtype.kind == "i" else FLOATS))
        with np.errstate(over="ignore"):
            array.flat[rng.randrange(array.size)] = value.astype(array.dtype)
    elif way < 0.85 and array.size:
        array = np.resize(array, _edited(rng, array.shape, [0, 1, 1, 2, 3, 5]))
    elif way < 0.93:
        tensor.data_type = rng.randrange(30)
        return
    else:
        tensor.dims[:] = _edited(rng, tensor.dims, INTEGERS)
        return
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _input_shape(rng, _model, graph):
    if graph.input:
        shape = rng.choice(graph.input).type.tensor_type.shape
        extents = [axis.dim_param or axis.dim_value for axis in shape.dim]
        named = [extent for extent in extents if isinstance(extent, str)]
        extents = _edited(rng, extents, [*INTEGERS, *[*range(6), *named] * 3])
        del shape.dim[:]
        for extent in extents:
            shape.dim.add(**{"dim_param" if extent in named else "dim_value": extent})


def _input_type(rng, _model, graph):
    kind = rng.randrange(30)
    for port in graph.input:
        if rng.random() < 0.7:
            port.type.tensor_type.elem_type = kind


def _wiring(rng, _model, graph):
    names = ["", *(value.name for value in (*graph.input, *graph.initializer))]
    names += [name for node in graph.node for name in node.output]
    node = rng.choice(graph.node)
    match rng.randrange(5):
        case 0:
            node.output[:] = _edited(rng, node.output, ["", "extra"])
        case 1:
            graph.output.append(helper.make_empty_tensor_value_info(rng.choice(names)))
        case _:
            node.input[:] = _edited(rng, node.input, names)


def _operator(rng, _model, graph):
    node = rng.choice(graph.node)
    node.op_type = rng.choice(SCHEMAS)
    if rng.random() < 0.7:
        del node.attribute[:]


def _opset(rng, model, _graph):
    rng.choice(model.opset_import).version = rng.choice([*range(30), *range(1, 14), -1, 2**40])


_CHANGES = [
    *[_attribute_value, _attribute_set, _constant, _input_shape] * 3,
    *[_wiring] * 2,
    *[_input_type, _operator, _opset],
]


def with_settings_fixed(model: onnx.ModelProto, values) -> onnx.ModelProto:
    """A copy in which the short inputs after the first, such as shapes and axes, are weights."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for index, (port, value) in enumerate(zip(model.graph.input, values, strict=False)):
        array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        is_short = isinstance(array, np.ndarray | np.generic) and array.ndim <= 1
        if is_short and (index or array.dtype.kind == "i"):
            result.graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
            result.graph.input.remove(port)
    return result
