"""PLY files, made plain for trimesh, which takes only UTF-8 and no blank line."""

from pathlib import Path

from sensor_sim.scene.xml import read_text


def plain_ply(path: Path) -> bytes:
    """A binary file with its comments in UTF-8, or text with plain lines and decimal points."""
    header, end, body = path.read_bytes().partition(b"end_header")
    if b"binary_little_endian" in header or b"binary_big_endian" in header:
        return header.decode(errors="replace").encode() + end + body
    lines = [line for line in read_text(path).encode().splitlines() if line.strip()]
    header, end, body = b"\n".join(lines).partition(b"end_header")
    return header + end + body.replace(b",", b".")
