"""Reads and replaces fields of protocol buffer messages by number, which needs no generated schema."""

from collections.abc import Iterator

_VARINT, _LENGTH_DELIMITED = 0, 2


def parse_fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Yields each field's number and value. Raises ValueError if `message` is malformed."""
    offset = 0
    while offset < len(message):
        tag, offset = _parse_varint(message, offset)
        value, offset = _parse_varint(message, offset)
        if tag & 7 == _VARINT:
            yield tag >> 3, value
        elif tag & 7 == _LENGTH_DELIMITED and offset + value <= len(message):
            yield tag >> 3, message[offset : offset + value]
            offset += value
        else:
            raise ValueError(f"field {tag >> 3} is truncated or has an unsupported wire type")


def get_repeated(message: bytes, number: int) -> list[bytes]:
    return [value for found, value in parse_fields(message) if found == number and isinstance(value, bytes)]


def get_bytes(message: bytes, *path: int) -> bytes:
    """Follows the field numbers in `path` through nested messages. A missing field is empty."""
    for number in path:
        message = next(iter(get_repeated(message, number)), b"")
    return message


def get_integer(message: bytes, number: int) -> int:
    return next((value for found, value in parse_fields(message) if found == number and isinstance(value, int)), 0)


def get_map(message: bytes, number: int) -> dict[bytes, bytes]:
    return {get_bytes(entry, 1): get_bytes(entry, 2) for entry in get_repeated(message, number)}


def encode_field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _encode_varint(number << 3 | _VARINT) + _encode_varint(value)
    return _encode_varint(number << 3 | _LENGTH_DELIMITED) + _encode_varint(len(value)) + value


def replace_field(message: bytes, number: int, *values: bytes) -> bytes:
    fields = [field for field in parse_fields(message) if field[0] != number] + [(number, value) for value in values]
    return b"".join(encode_field(*field) for field in sorted(fields, key=lambda field: field[0]))


def replace_map(message: bytes, number: int, entries: dict[bytes, bytes]) -> bytes:
    encoded = (encode_field(1, key) + encode_field(2, value) for key, value in sorted(entries.items()))
    return replace_field(message, number, *encoded)


def _parse_varint(message: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError("a varint is truncated")


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
