"""As much of little-endian GGUF version 3 as the benchmarks need, without dependencies."""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

MAGIC = b"GGUF\3\0\0\0"
ALIGNMENT = 32
F32, F16 = 0, 1
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3

UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY = range(4, 10)
STRUCT_CODES = "BbHhIif?..Qqd"  # By the value's type.

Scalar = bool | int | float | str


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]  # The row's length comes last.
    kind: int
    data: Iterable[bytes]

    def size(self) -> int:
        return math.prod(self.shape) * (4 if self.kind == F32 else 2)


@dataclass
class Header:
    metadata: dict[str, Any]
    tensor_bytes: dict[str, int]


def byte_alphabet() -> list[str]:
    """The character that spells each byte in a byte-level vocabulary."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0x100)} - {0xAD}
    spare = iter(range(0x100, 0x200))
    return [chr(byte if byte in visible else next(spare)) for byte in range(256)]


def pack(kind: int, value: Any) -> bytes:
    if kind != STRING:
        return struct.pack("<" + STRUCT_CODES[kind], value)
    text: bytes = value.encode()
    return struct.pack("<Q", len(text)) + text


def pack_with_type(value: Scalar | list[int] | list[str]) -> bytes:
    if isinstance(value, list):
        kind = STRING if isinstance(value[0], str) else INT32
        items = b"".join(pack(kind, item) for item in value)
        return struct.pack("<IIQ", ARRAY, kind, len(value)) + items
    kind = {bool: BOOL, int: UINT32, float: FLOAT32, str: STRING}[type(value)]
    return pack(UINT32, kind) + pack(kind, value)


def write(path: Path, metadata: dict[str, Any], tensors: list[Tensor]) -> None:
    with path.open("wb") as file:
        file.write(MAGIC + struct.pack("<QQ", len(tensors), len(metadata)))
        for key, value in metadata.items():
            file.write(pack(STRING, key) + pack_with_type(value))
        offset = 0
        for tensor in tensors:
            rank = len(tensor.shape)
            file.write(pack(STRING, tensor.name))
            file.write(struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.kind, offset))
            offset += tensor.size() + -tensor.size() % ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.writelines(tensor.data)


def unpack(file: BinaryIO, codes: str) -> tuple[Any, ...]:
    return struct.unpack("<" + codes, file.read(struct.calcsize("<" + codes)))


def read_value(file: BinaryIO, kind: int) -> Any:
    if kind == STRING:
        return file.read(*unpack(file, "Q")).decode(errors="replace")
    if kind == ARRAY:
        item_kind, count = unpack(file, "IQ")
        return [read_value(file, item_kind) for _ in range(count)]
    return unpack(file, STRUCT_CODES[kind])[0]


def read_header(path: Path) -> Header:
    """Raises ValueError for a file of another kind, or one that ends within its header."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise ValueError(f"{path} is not a GGUF file of version 3")
        metadata, offsets = {}, {}
        try:
            tensor_count, key_count = unpack(file, "QQ")
            for _ in range(key_count):
                key = read_value(file, STRING)
                metadata[key] = read_value(file, *unpack(file, "I"))
            for _ in range(tensor_count):
                name = read_value(file, STRING)
                (rank,) = unpack(file, "I")
                offsets[name] = unpack(file, f"{rank}QIQ")[-1]
        except (struct.error, IndexError) as error:
            raise ValueError(f"the header of {path} is damaged or cut short") from error
        start = file.tell() + -file.tell() % metadata.get("general.alignment", ALIGNMENT)
    end, sizes = path.stat().st_size - start, {}
    for name in sorted(offsets, key=offsets.__getitem__, reverse=True):
        sizes[name], end = end - offsets[name], offsets[name]
    return Header(metadata, sizes)
