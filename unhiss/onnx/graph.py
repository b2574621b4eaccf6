"""A growing list of ONNX nodes, with none that is repeated, unused or needlessly in a loop."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import GraphProto, ModelProto, ValueInfoProto, helper, numpy_helper

OPSET, _IR_VERSION = 20, 9
_LONG_ROW = 4096
Outputs = list[tuple[str, ValueInfoProto]]  # Each value, and the port that it leaves by.


class _Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    reads: set[str]  # Its inputs, and what its body takes from around it.


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


def port(name: str, dtype: torch.dtype, shape: Sequence[int | str | None]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


class Graph:
    def __init__(self) -> None:
        self._scopes: list[list[_Node]] = [[]]  # The graph itself, then each open loop's body.
        self._depths: dict[str, int] = {}
        self._constants: dict[str, np.ndarray] = {}
        self._known: dict[str, list[str]] = {}
        self._reshaped: dict[str, str] = {}
        self._numbers = itertools.count()

    def argument(self, name: str | None = None) -> str:
        """An input of the innermost scope."""
        name = name or f"_{next(self._numbers)}"
        self._depths[name] = len(self._scopes) - 1
        return name

    def constant(self, values: Any) -> str:
        if type(values) is int:  # Sizes need very many of these.
            if (name := f"i{values}") not in self._constants:
                self._constants[name] = np.array(values, np.int64)
            return name
        array = np.array(
            values.numpy(force=True) if isinstance(values, torch.Tensor) else values, order="C"
        )
        if array.ndim and array.size == array.shape[-1] > _LONG_ROW:  # Such as a mask or a fade.
            changes = np.flatnonzero(array[..., 1:] != array[..., :-1])
            first, last = (changes[0], changes[-1] + 2) if len(changes) else (0, 1)
            if last - first < array.size // 2:
                ends = [first, array.size - last]
                return self.node("Pad", array[..., first:last], ends, None, [-1], mode="edge")
        digest = hashlib.sha1(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        self._constants.setdefault(name := f"c{digest.hexdigest()[:16]}", array)
        return name

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are names or constants, and None leaves one out."""
        return self.nodes(op, 1, *inputs, **attributes)[0]

    def nodes(self, op: str, outputs: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        if (key := f"{op}{outputs}{names}{attributes}") not in self._known:
            self._known[key] = self._add(op, outputs, names, attributes, set())
        return self._known[key]

    def reshape(self, name: str, shape: Any) -> str:
        """Of several in a row, only the last is needed."""
        source = self._reshaped.get(name, name)
        self._reshaped[result := self.node("Reshape", source, shape)] = source
        return result

    @contextmanager
    def body(self) -> Iterator[list[_Node]]:
        self._scopes.append([])
        try:
            yield self._scopes[-1]
        finally:
            self._scopes.pop()

    def loop(
        self,
        count: str,
        state: list[str],
        body: list[_Node],
        inputs: list[ValueInfoProto],
        outputs: Outputs,
    ) -> list[str]:
        graph, reads = _closed(body, inputs, outputs)
        return self._add("Loop", len(outputs) - 1, [count, "", *state], {"body": graph}, reads)

    def model(self, inputs: list[ValueInfoProto], outputs: Outputs) -> ModelProto:
        graph, reads = _closed(self._scopes[0], inputs, outputs)
        self._place(reads, graph)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _place(self, constants: set[str], graph: GraphProto) -> None:
        """Each as far in as it can go. onnxruntime prepares only the weights that it finds near."""
        own = {name for node in graph.node for name in node.input}
        users = [(body, _names_in(body)) for body in _bodies(graph)]
        counts = Counter(name for _, names in users for name in names)
        here = {name for name in constants if name in own or counts[name] > 1}
        for name in sorted(here - {""}):
            graph.initializer.append(numpy_helper.from_array(self._constants[name], name))
        for body, names in users:
            self._place(constants.intersection(names) - here, body)

    def _add(
        self, op: str, outputs: int, inputs: list[str], attributes: dict[str, Any], reads: set[str]
    ) -> list[str]:
        """A node goes as far out as its inputs allow, so a loop repeats only what changes."""
        names, reads = [f"_{next(self._numbers)}" for _ in range(outputs)], reads | {*inputs}
        depth = max(self._depths.get(name, 0) for name in reads)
        self._depths |= dict.fromkeys(names, depth)
        self._scopes[depth].append(_Node(op, inputs, names, attributes, reads))
        return names


def _bodies(graph: GraphProto) -> list[GraphProto]:
    return [node.attribute[0].g for node in graph.node if node.op_type == "Loop"]


def _names_in(graph: GraphProto) -> set[str]:
    own = {name for node in graph.node for name in node.input}
    return own.union(*map(_names_in, _bodies(graph)))


def _closed(
    nodes: list[_Node], inputs: list[ValueInfoProto], outputs: Outputs
) -> tuple[GraphProto, set[str]]:
    """The nodes that the outputs need, and the names that those read from outside."""
    kept = [helper.make_node("Identity", [name], [x.name]) for name, x in outputs]
    needed = {name for name, _ in outputs}
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.difference_update(node.outputs)
            needed.update(node.reads)
            kept.append(helper.make_node(node.op, node.inputs, node.outputs, **node.attributes))
    graph = helper.make_graph(kept[::-1], "unhiss", inputs, [x for _, x in outputs])
    return graph, needed - {x.name for x in inputs}
