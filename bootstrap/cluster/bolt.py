"""Reads buckets of a bbolt database, the file format of etcd's data and snapshots."""

import struct
from collections.abc import Iterator
from mmap import mmap

MAGIC = 0xED0CDAED
_PAGE_HEADER = struct.Struct("<QHHI")  # page id, flags, element count, overflow page count
_META = struct.Struct("<IIIIQQQQQQ")
_BRANCH_ELEMENT = struct.Struct("<IIQ")  # key offset, key size, child page id
_LEAF_ELEMENT = struct.Struct("<IIII")  # flags, key offset, key size, value size
_BUCKET_HEADER = struct.Struct("<QQ")  # root page id (0 if the page is inline), sequence
_BRANCH_PAGE, _LEAF_PAGE = 1, 2


def read_bucket(database: bytes | mmap, name: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields the keys and values of the top-level bucket `name` in key order. Raises ValueError if it is damaged."""
    try:
        page_size, root_page_id = _read_meta(database)
        if bucket := dict(_read_tree(database, root_page_id, page_size)).get(name):
            page_id, _ = _BUCKET_HEADER.unpack_from(bucket)
            yield from _read_tree(database, page_id, page_size) if page_id else _read_leaf(bucket, _BUCKET_HEADER.size)
    except (struct.error, OverflowError) as error:
        raise ValueError("a page is out of bounds") from error


def _read_meta(database: bytes | mmap) -> tuple[int, int]:
    """Returns the page size and the root page id of the last transaction. Transactions alternate between two pages."""
    page_size = _META.unpack_from(database, _PAGE_HEADER.size)[2]
    transactions = []
    for start in (_PAGE_HEADER.size, page_size + _PAGE_HEADER.size):
        magic, _, _, _, root_page_id, _, _, _, transaction_id, checksum = _META.unpack_from(database, start)
        if magic == MAGIC and checksum == compute_fnv1a(database[start : start + _META.size - 8]):
            transactions.append((transaction_id, root_page_id))
    if not transactions:
        raise ValueError("it has no valid meta page")
    return page_size, max(transactions)[1]


def compute_fnv1a(data: bytes) -> int:
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return digest


def _read_tree(database: bytes | mmap, root_page_id: int, page_size: int) -> Iterator[tuple[bytes, bytes]]:
    pending, visited = [root_page_id], set[int]()
    while pending:
        start = (page_id := pending.pop()) * page_size
        stored_id, flags, count, _ = _PAGE_HEADER.unpack_from(database, start)
        if stored_id != page_id or page_id in visited or flags not in (_BRANCH_PAGE, _LEAF_PAGE):
            raise ValueError(f"page {page_id} is invalid")
        visited.add(page_id)
        if flags == _LEAF_PAGE:
            yield from _read_leaf(database, start)
        else:
            elements = database[start + _PAGE_HEADER.size : start + _PAGE_HEADER.size + count * _BRANCH_ELEMENT.size]
            pending += reversed([child for _, _, child in _BRANCH_ELEMENT.iter_unpack(elements)])


def _read_leaf(data: bytes | mmap, start: int) -> Iterator[tuple[bytes, bytes]]:
    for index in range(_PAGE_HEADER.unpack_from(data, start)[2]):
        element = start + _PAGE_HEADER.size + index * _LEAF_ELEMENT.size
        _, offset, key_size, value_size = _LEAF_ELEMENT.unpack_from(data, element)
        value_start = element + offset + key_size
        if value_start + value_size > len(data):
            raise ValueError("a value is out of bounds")
        yield data[element + offset : value_start], data[value_start : value_start + value_size]
