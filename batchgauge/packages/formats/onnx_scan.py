"""Read an ONNX file's free axes and external files in one pass, without holding its weights.

protobuf's own parser would need twice the file's size in the API's memory.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from batchgauge.errors import LimitError
from batchgauge.limits import MIB

MOST_FIELDS = 2_000_000

# For each message of onnx.proto that can lead to a tensor, the fields that do.
_CHILDREN = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_GRAPH, _OPSET, _INPUT, _EXTERNAL_DATA = 7, 8, 11, 13
_FIXED_BYTES = {1: 8, 5: 4}
_DEEPEST = 100


@dataclass
class Scan:
    axes: list[str] = field(default_factory=list)
    locations: list[str] = field(default_factory=list)
    """The files that hold its weights, as the model names them."""


def scan(chunks: Iterable[bytes]) -> Scan:
    """Raises `EOFError` for a file that is cut short, and `ValueError` for a damaged one."""
    walker = _Walker()
    seen = walker.walk(_Stream(chunks), None, "model", 0)
    if _GRAPH not in seen or _OPSET not in seen:
        raise EOFError
    return Scan(list(dict.fromkeys(walker.axes)), list(dict.fromkeys(walker.locations)))


def axis_name(input_name: str, axis: int, written: str) -> str:
    """What `dims` calls a free axis. Some exporters leave it unnamed, or call every one `?`."""
    is_named = any(map(str.isalpha, written)) and written != "None"
    return written if is_named else f"{input_name}_{axis}".replace(".", "_")


class _Stream:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._held = iter(chunks), memoryview(b"")
        self.position = 0

    def at_end(self) -> bool:
        self._held = self._held or memoryview(next(self._chunks, b""))
        return not self._held

    def pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if self.at_end():
                raise EOFError
            piece, self._held = self._held[:size], self._held[size:]
            size -= len(piece)
            self.position += len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        if size > MIB:
            raise ValueError
        return b"".join(self.pieces(size))

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if self.at_end():
                raise EOFError
            byte, self._held = self._held[0], self._held[1:]
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError


class _Walker:
    def __init__(self) -> None:
        self.axes: list[str] = []
        self.locations: list[str] = []
        self._count = 0

    def walk(self, stream: _Stream, end: int | None, kind: str, depth: int) -> set[int]:
        """Returns the numbers of the message's fields."""
        if depth > _DEEPEST:
            raise ValueError
        seen = set()
        for number, size, _ in self._fields(stream, end):
            seen.add(number)
            if not size:
                continue
            if (kind, number) == ("tensor", _EXTERNAL_DATA):
                entry = stream.read(size)
                if self._last(entry, 1) == b"location":
                    self.locations.append(self._last(entry, 2).decode())
            elif (kind, number, depth) == ("graph", _INPUT, 1):
                self._read_input(stream.read(size))
            elif (child := _CHILDREN[kind].get(number)) is None:
                continue
            elif size > MIB or child == "graph":
                self.walk(stream, stream.position + size, child, depth + 1)
            elif b"location" in (message := stream.read(size)):
                self.walk(_Stream([message]), size, child, depth + 1)
        return seen

    def _read_input(self, value_info: bytes) -> None:
        name = self._last(value_info, 1).decode()
        shape = self._last(self._last(self._last(value_info, 2), 1), 2)
        for axis, dim in enumerate(self._all(shape, 1)):
            fields = self._fields(_Stream([dim]), len(dim))
            if not any(number == 1 and value < 2**63 for number, _, value in fields):
                self.axes.append(axis_name(name, axis, self._last(dim, 2).decode()))

    def _all(self, message: bytes, wanted: int) -> list[bytes]:
        stream = _Stream([message])
        fields = self._fields(stream, len(message))
        return [stream.read(size) for number, size, _ in fields if number == wanted]

    def _last(self, message: bytes, wanted: int) -> bytes:
        return [b"", *self._all(message, wanted)][-1]

    def _fields(self, stream: _Stream, end: int | None) -> Iterator[tuple[int, int, int]]:
        """Each field's number, length and integer value. Bytes that are not read are skipped."""
        while not stream.at_end() if end is None else stream.position < end:
            self._count += 1
            if self._count > MOST_FIELDS:
                raise LimitError(
                    "graph_too_large",
                    f"The ONNX graph is over the limit of {MOST_FIELDS:,} fields.",
                    "Store its weights as tensors, not as lists in attributes.",
                )
            number, wire = divmod(stream.varint(), 8)
            if wire not in (0, 2, *_FIXED_BYTES) or not number:
                raise ValueError
            value = stream.varint() if wire in (0, 2) else 0
            size = value if wire == 2 else 0
            after = stream.position + size + _FIXED_BYTES.get(wire, 0)
            if end is not None and after > end:
                raise ValueError
            yield number, size, value
            for _ in stream.pieces(after - stream.position):
                pass
