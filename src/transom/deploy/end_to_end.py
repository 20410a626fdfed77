"""One graph from a picture to its answer: the task's own steps, traced and joined around the network.

Its values are named by where they arise:

    image -> pixels -> [tile by tile: network/images -> network/... -> tile/...] -> tiles/... -> joined/...
          -> [piece by piece: piece/...] -> the answers

The steps in brackets are loops. A model with no tiles, or an answer in one piece, leaves that loop out.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import onnx
import torch
from onnx import GraphProto, TensorProto, helper
from onnx.compose import add_prefix_graph
from onnx.utils import Extractor
from torch import Tensor, nn

from transom.deploy.joining import in_turn, of_nodes, private, repeated
from transom.deploy.picture import as_image, picture_dtype, takes_rgb
from transom.deploy.runtime import INPUT, NETWORK, PICTURE
from transom.deploy.tracing import Axes, trace
from transom.tasks.parts import Outputs
from transom.tasks.parts.export import InPieces
from transom.tasks.parts.tiles import Tiles
from transom.tasks.pixels import Shape, shape_of
from transom.tasks.task import Task

PIXELS = "pixels"  # (1, 3, H, W): the whole picture, as the network takes it
_STARTS, _ENDS, _TILE_COUNT, _TILE_NUMBER = "tile_starts", "tile_ends", "tile_count", "tile_number"
_PIECE_COUNT, _PIECE_NUMBER = "piece_count", "piece_number"
_TILE, _TILES, _JOINED, _PIECE = "tile/", "tiles/", "joined/", "piece/"
_TRACED_PICTURE, _TRACED_PIXELS = (301, 419), (1, 3, 211, 263)


class _Values(NamedTuple):
    """Examples of named values, and their free axes."""

    examples: Outputs
    axes: Axes

    def __or__(self, other: "_Values") -> "_Values":
        return _Values(self.examples | other.examples, {**self.axes, **other.axes})


def _number(name: str) -> _Values:
    return _Values({name: torch.tensor(1)}, {name: {}})


def _prefixed(prefix: str, named: Mapping[str, Tensor]) -> Outputs:
    return {prefix + name: x for name, x in named.items()}


def _under(prefix: str, named: Mapping[str, Tensor]) -> Outputs:
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}


def _outputs_of(graph: GraphProto, prefix: str, free: Axes, old_prefix: str = "") -> _Values:
    """Zeros like a graph's outputs. Their free axes have sizes that agree only where their names do."""
    examples, axes = {}, {}
    for value in graph.output:
        name, tensor = value.name.removeprefix(old_prefix), value.type.tensor_type
        own = {axis: title for axis, title in free[name].items() if title != "batch"}
        sides = [
            11 + sum(own[axis].encode()) % 23 if axis in own else each.dim_value or 1
            for axis, each in enumerate(tensor.shape.dim)
        ]
        examples[prefix + name] = torch.zeros(
            sides, dtype=torch.int64 if tensor.elem_type == TensorProto.INT64 else None
        )
        axes[prefix + name] = own
    return _Values(examples, axes)


class _Step(nn.Module):
    def __init__(self, function: Callable[[Outputs], Outputs], inputs: list[str]) -> None:
        super().__init__()
        self.function, self.inputs = function, inputs

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(dict(zip(self.inputs, values, strict=True))).values())


def _traced(function: Callable[[Outputs], Outputs], given: _Values, outputs: Axes) -> onnx.ModelProto:
    """`function` takes the values by name, and gives `outputs`."""

    def in_order(named: Outputs) -> Outputs:
        found = function(named)
        return {name: found[name] for name in outputs}

    return trace(_Step(in_order, list(given.examples)), list(given.examples.values()), given.axes, outputs)


def _picture(task: Task) -> _Values:
    preprocessing = task.spec.preprocessing
    axes, channels = {0: "height", 1: "width"}, 3
    if not takes_rgb(preprocessing):
        axes, channels = axes | {2: "channels"}, 5 + max(preprocessing.bands or [0])
    example = torch.zeros(*_TRACED_PICTURE, channels, dtype=picture_dtype(preprocessing))
    return _Values({PICTURE: example}, {PICTURE: axes})


def _shape(named: Outputs) -> Shape:
    return named[PICTURE].shape[0], named[PICTURE].shape[1]


def _first_steps(task: Task) -> onnx.ModelProto:
    tiles = task.export.tiles

    def first(named: Outputs) -> Outputs:
        pixels = task.predictor.network_input(as_image(named[PICTURE], task.spec.preprocessing))[None]
        if tiles is None:
            return {PIXELS: pixels}
        starts, ends = tiles.windows(shape_of(pixels))
        return {PIXELS: pixels, _STARTS: starts, _ENDS: ends, _TILE_COUNT: torch.ones_like(starts[:, 0]).sum()}

    names = [PIXELS] if tiles is None else [PIXELS, _STARTS, _ENDS, _TILE_COUNT]
    return _traced(first, _picture(task), {name: {} for name in names})


class _TileSteps(NamedTuple):
    kept: GraphProto
    joined: GraphProto

    def around(self, network: GraphProto) -> list[GraphProto]:
        cut = of_nodes(
            helper.make_node("Gather", [_STARTS, _TILE_NUMBER], ["cut/starts"]),
            helper.make_node("Gather", [_ENDS, _TILE_NUMBER], ["cut/ends"]),
            helper.make_node("Constant", [], ["cut/axes"], value_ints=[2, 3]),
            helper.make_node("Slice", [PIXELS, "cut/starts", "cut/ends", "cut/axes"], [NETWORK + INPUT]),
        )
        laid_out = [value for value in self.joined.input if value.name.startswith(_TILES)]
        return [repeated([cut, network, self.kept], _TILE_COUNT, _TILE_NUMBER, laid_out), self.joined]


def _tile_steps(tiles: Tiles, outputs: _Values, free: Axes) -> _TileSteps:
    pixels = _Values({PIXELS: torch.zeros(_TRACED_PIXELS)}, {PIXELS: {2: "seen_height", 3: "seen_width"}})
    given = pixels | _number(_TILE_NUMBER) | outputs

    def kept(named: Outputs) -> Outputs:
        return _prefixed(_TILE, tiles.kept(_under(NETWORK, named), named[_TILE_NUMBER], shape_of(named[PIXELS])))

    def joined(named: Outputs) -> Outputs:
        return _prefixed(_JOINED, tiles.joined(_under(_TILES, named), shape_of(named[PIXELS])))

    rows = {name: {0: "kept"} for name in _under(_TILE, kept(given.examples))}
    of_one = private(_traced(kept, given, {_TILE + name: axes for name, axes in rows.items()}), "kept/")
    given = pixels | _outputs_of(of_one, _TILES, rows, _TILE)
    names = tiles.joined({name: x[:0] for name, x in _under(_TILES, given.examples).items()}, (1, 1))
    return _TileSteps(
        of_one, private(_traced(joined, given, {_JOINED + name: free[name] for name in names}), "joining/")
    )


def _last_steps(task: Task, outputs: _Values, prefix: str) -> list[GraphProto]:
    """From `outputs`, whose names start with `prefix`. The last part's outputs are the answers."""
    export, given = task.export, _picture(task) | outputs
    if not isinstance(export, InPieces):
        whole = _traced(
            lambda named: export.final_outputs(_under(prefix, named), _shape(named)), given, export.answer_axes
        )
        return [private(whole, "after/")]

    def count(named: Outputs) -> Outputs:
        return {_PIECE_COUNT: export.piece_count(_under(prefix, named), _shape(named))}

    def piece(named: Outputs) -> Outputs:
        return _prefixed(_PIECE, export.final_piece(_under(prefix, named), _shape(named), named[_PIECE_NUMBER]))

    axes = {_PIECE + name: free for name, free in export.answer_axes.items()}
    of_one = private(_traced(piece, given | _number(_PIECE_NUMBER), axes), "after/")
    answers = [helper.make_value_info(value.name.removeprefix(_PIECE), value.type) for value in of_one.output]
    loop = repeated([of_one], _PIECE_COUNT, _PIECE_NUMBER, answers)
    loop.output.extend(answers)
    return [private(_traced(count, given, {_PIECE_COUNT: {}}), "counting/"), loop]


def _names_read(graph: GraphProto) -> set[str]:
    inner = (_names_read(each.g) for node in graph.node for each in node.attribute if each.HasField("g"))
    return {name for node in graph.node for name in node.input}.union(*inner)


class Ends:
    """All that an end-to-end file does around a network with the outputs of `network`."""

    def __init__(self, task: Task, network: onnx.ModelProto) -> None:
        free, tiles = task.export.output_axes, task.export.tiles
        outputs = _outputs_of(network.graph, NETWORK, free)
        self.first = _first_steps(task)
        self.tiles = None if tiles is None else _tile_steps(tiles, outputs, free)
        if self.tiles is None:
            self.last = _last_steps(task, outputs, NETWORK)
        else:
            self.last = _last_steps(task, _outputs_of(self.tiles.joined, _JOINED, free, _JOINED), _JOINED)

    def around(self, network: onnx.ModelProto) -> onnx.ModelProto:
        """The whole graph. The network's names all start with NETWORK, so that it can be taken out again."""
        read = set().union(*map(_names_read, self.last if self.tiles is None else [self.tiles.kept]))
        needed = [value.name for value in network.graph.output if NETWORK + value.name in read]
        inner = add_prefix_graph(Extractor(network).extract_model([INPUT], needed).graph, NETWORK)
        del inner.value_info[:]
        inner.value_info.extend([*inner.input, *inner.output])
        if self.tiles is None:
            middle = [of_nodes(helper.make_node("Identity", [PIXELS], [NETWORK + INPUT])), inner]
        else:
            middle = self.tiles.around(inner)
        parts = [private(self.first, "before/"), *middle, *self.last]
        graph = in_turn(parts, "end_to_end", self.first.graph.input, self.last[-1].output)
        return helper.make_model(graph, opset_imports=network.opset_import, ir_version=network.ir_version)
