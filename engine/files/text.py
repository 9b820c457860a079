"""Vectorized parsing of numeric text."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.arrays import Floats, Ints

# Not a spreadsheet's #N/A or MSVC's 1.#QNAN: removing those would silently drop or move a point.
COMMENT = re.compile(rb"#(?!N/A\b|(?:VALUE|REF|NUM|DIV/0)!|NAME\?|(?<=\d\.#)[A-Z]).*")
CHUNK_BYTES = 1 << 17  # the tokens of one chunk fit in the CPU cache
# By length: the values of the digits that end a little-endian word.
DIGIT_MASKS = np.frombuffer(b"".join(bytes(8 - n) + b"\x0f" * n for n in range(9)), "<i8")


class Rows(NamedTuple):
    """The numbers of all non-empty lines."""

    values: Floats
    starts: Ints
    """(rows,) the index of each row's first value."""
    lengths: Ints

    def select_rows(self, rows: slice) -> "Rows":
        return Rows(self.values, self.starts[rows], self.lengths[rows])

    def get_columns(self, column_count: int, row_label: str) -> Floats:
        """(rows, column_count) the first values of each row."""
        if (is_short := self.lengths < column_count).any():
            row_number = np.argmax(is_short) + 1
            raise ValueError(f"{row_label} {row_number} has fewer than {column_count} numbers")
        return view_windows(self.values, column_count)[self.starts]


def read_text(path: Path) -> bytes:
    """The file without a byte order mark and with LF line ends. UTF-16 becomes UTF-8."""
    data = path.read_bytes()
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data.decode(encoding, "surrogateescape").encode("utf-8", "surrogateescape")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def strip_comments(data: bytes) -> bytes:
    return COMMENT.sub(b"", data) if b"#" in data else data


def split_chunks(data: bytes, start: int = 0) -> Iterator[bytes]:
    """Yield `data[start:]` in pieces of whole lines."""
    while start < len(data):
        end = data.find(b"\n", start + CHUNK_BYTES) + 1 or len(data)
        yield data[start:end]
        start = end


def parse_numbers(chunk: bytes) -> Floats:
    """The whitespace-separated numbers: int64 if all are unsigned integers, else float64."""
    if b"." not in chunk and chunk.translate(None, b" \t\r\n").isdigit():
        return _parse_unsigned(chunk)
    from fastnumbers import try_array  # for floats, np.fromstring takes the GIL once per number

    def reject_token(token: bytes) -> float:
        raise ValueError(f"it has {token[:30].decode(errors='replace')!r} instead of a number")

    return try_array(chunk.split(), on_fail=reject_token)


def _parse_unsigned(chunk: bytes) -> Ints:
    """Each token is loaded as one 64-bit word, whose digits are combined in pairs, three times."""
    padded = b"        %b " % chunk
    is_digit = np.frombuffer(padded, np.uint8) > ord(" ")
    bounds = np.flatnonzero(is_digit[1:] != is_digit[:-1]) + 1
    ends, lengths = bounds[1::2], bounds[1::2] - bounds[::2]
    if lengths.max() > 8:
        return np.fromstring(chunk, np.int64, sep=" ")
    words = np.ndarray(len(padded) - 7, "<i8", padded, 0, (1,))[ends - 8]
    words &= DIGIT_MASKS[lengths]
    for width, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF)):
        words = (words * 10**width + (words >> 8 * width)) & mask
    return words


def parse_rows(chunks: Iterable[bytes]) -> Rows:
    values, lengths = [np.empty(0)], [np.empty(0, np.int64)]
    for chunk in chunks:
        values.append(parse_numbers(chunk))
        codes = np.frombuffer(b"\n%b\n" % chunk, np.uint8)
        is_token = codes > ord(" ")
        token_starts = np.flatnonzero(is_token[1:] > is_token[:-1])
        counts = np.diff(np.searchsorted(token_starts, np.flatnonzero(codes == ord("\n"))))
        lengths.append(counts[counts > 0])
    row_lengths = np.concatenate(lengths)
    return Rows(np.concatenate(values), np.cumsum(row_lengths) - row_lengths, row_lengths)


def view_windows(values: Floats, width: int) -> Floats:
    """Row i is `values[i : i + width]`. Indexing it copies whole rows, with no index per value."""
    return sliding_window_view(values, width) if len(values) >= width else np.empty((0, width))


def concatenate_ranges(starts: Ints, lengths: Ints, step: int = 1) -> Ints:
    offsets = np.cumsum(lengths) - lengths
    return np.repeat(starts - offsets * step, lengths) + np.arange(0, lengths.sum() * step, step)


def gather_ranges(values: Floats, starts: Ints, lengths: Ints, step: int = 1) -> Floats:
    if len(lengths) and lengths.min() == lengths.max() > 0:
        return view_windows(values, (lengths[0] - 1) * step + 1)[:, ::step][starts].ravel()
    return values[concatenate_ranges(starts, lengths, step)]


def to_integers(values: Floats) -> Ints:
    integers = values.astype(np.int64, copy=False)
    if values.dtype.kind == "f" and (integers != values).any():
        raise ValueError("it has a count or an index that is not an integer")
    return integers
