"""PLY files, made plain for trimesh, which takes only UTF-8 and no blank line."""

import re
from pathlib import Path

from sensor_sim.scene.xml import read_text


def plain_ply(path: Path) -> bytes:
    """A binary file with its comments in UTF-8, or text with plain lines and decimal points."""
    header, end, body = path.read_bytes().partition(b"end_header")
    if b"binary_little_endian" in header or b"binary_big_endian" in header:
        return header.decode(errors="replace").encode() + end + body
    lines = [line for line in read_text(path).encode().splitlines() if line.strip()]
    header, end, body = b"\n".join(lines).partition(b"end_header")
    if header.lower().startswith(b"ply") and not end:
        raise ValueError("it ends before its `end_header`")
    _check_rows(header, body.splitlines()[1:])
    return header + end + body.replace(b",", b".")


def _check_rows(header: bytes, rows: list[bytes]) -> None:
    """trimesh would take what there is of a file that is cut short."""
    elements = re.findall(rb"^\s*element\s+\S+\s+(\d+)(\s+property\s+list)?", header, re.MULTILINE)
    declared, whole = sum(int(count) for count, _ in elements), len(rows)
    if 0 < whole == declared and [is_list for count, is_list in elements if int(count)][-1]:
        length, *entries = rows[-1].split()
        whole -= length.isdigit() and len(entries) < int(length)
    if whole < declared:
        raise ValueError(f"it ends after {whole:,} of its {declared:,} rows")
