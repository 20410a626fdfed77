"""Putting ONNX graphs together. Parts meet by the names of their inputs and outputs."""

from collections.abc import Sequence

import onnx
from onnx import GraphProto, TensorProto, ValueInfoProto, helper
from onnx.compose import add_prefix_graph


def private(part: onnx.ModelProto, prefix: str) -> GraphProto:
    """Its graph, with `prefix` on every name but those by which it meets other parts."""
    return add_prefix_graph(part.graph, prefix, rename_inputs=False, rename_outputs=False)


def of_nodes(*nodes: onnx.NodeProto) -> GraphProto:
    return helper.make_graph(nodes, "nodes", [], [])


def in_turn(
    parts: Sequence[GraphProto], name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
) -> GraphProto:
    nodes = [node for part in parts for node in part.node]
    tensors = [tensor for part in parts for tensor in part.initializer]
    described = [value for part in parts for value in part.value_info]
    return helper.make_graph(nodes, name, inputs, outputs, tensors, value_info=described)


def repeated(parts: Sequence[GraphProto], count: str, number: str, outputs: Sequence[ValueInfoProto]) -> GraphProto:
    """A loop that runs `parts` `count` times, and counts in `number` from 0.

    Each of `outputs` is what the last part's output in that place gave each time, laid end to end.
    """
    going = helper.make_tensor_value_info(f"{number}/going", TensorProto.BOOL, [])
    still_going = helper.make_tensor_value_info(f"{number}/still_going", TensorProto.BOOL, [])
    inputs, results = [helper.make_tensor_value_info(number, TensorProto.INT64, []), going], [still_going]
    first, each_time, last = [], [helper.make_node("Identity", [going.name], [still_going.name])], []
    for piece, whole in zip(parts[-1].output, outputs, strict=True):
        # A sequence shares its tensors, where a growing tensor would be copied each time.
        kind = piece.type.tensor_type.elem_type
        empty, before, after, full = (f"{piece.name}/{state}" for state in ("empty", "before", "after", "full"))
        inputs.append(helper.make_tensor_sequence_value_info(before, kind, None))
        results.append(helper.make_tensor_sequence_value_info(after, kind, None))
        first.append(helper.make_node("SequenceEmpty", [], [empty], dtype=kind))
        each_time.append(helper.make_node("SequenceInsert", [before, piece.name], [after]))
        last.append(helper.make_node("ConcatFromSequence", [full], [whole.name], axis=0))
    body = in_turn([*parts, of_nodes(*each_time)], number, inputs, results)
    sequences = [node.output[0] for node in first]
    loop = helper.make_node("Loop", [count, "", *sequences], [node.input[0] for node in last], body=body)
    return of_nodes(*first, loop, *last)
