#!/usr/bin/env python3
"""Write a few valid files of each format to FOLDER/<target>, for the fuzzer to start from. Needs no package."""

import bz2
import gzip
import json
import struct
import sys
from pathlib import Path

ONE = b"%%MatrixMarket matrix array real general\n1 1\n1\n"


def npy(descr: str, shape: tuple[int, ...], data: bytes, fortran: bool = False) -> bytes:
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


def integers(*items: int) -> bytes:
    return npy("<i4", (len(items),), struct.pack(f"<{len(items)}i", *items))


def members(**arrays: bytes) -> bytes:
    """As `src/bin/npz.rs` reads them."""
    return b"".join(b"\xfe%s.npy\n%s" % (name.encode(), array) for name, array in arrays.items())


def safetensors(dtype: str) -> bytes:
    header = json.dumps({"__metadata__": {"a": "b"}, "x": {"dtype": dtype, "shape": [2, 2], "data_offsets": [0, 8]}})
    return struct.pack("<Q", len(header)) + header.encode() + bytes(range(8))


def with_data(*shape: int) -> dict[str, bytes]:
    """The shape of a SciPy matrix, and its two values in an array of this shape."""
    return {"shape": integers(2, 3), "data": npy("<f8", shape, struct.pack("<2d", 1.5, 2))}


def seeds() -> dict[str, list[bytes]]:
    common = with_data(2)
    return {
        "mtx": [
            b"%%MatrixMarket matrix " + rest
            for rest in (
                b"coordinate real general\n% comment\n2 3 2\n1 3 -1.5D2\n2 1 inf\n",
                b"coordinate pattern symmetric\r\n2 2 1\r\n2 1\r\n",
                b"coordinate integer skew-symmetric\n3 3 1\n3 1 -7\n",
                b"array real symmetric\n2 2\n1\n2e3\nnan\n",
                b"array integer general\n1 2\n1\n2\n",
                b"array integer skew-symmetric\n3 3\n1e+05\n7.0\n-3\n",
                b"coordinate pattern symmetric\n3 3 3\n2 1\n1 3\n3 2\n",
            )
        ]
        + [pack(ONE) for pack in (gzip.compress, bz2.compress)]
        + [ONE.decode().encode("utf-16")],
        "npy": [
            npy(descr, (2, 2), bytes(4 * int(descr[2])), "u" in descr) for descr in ("|b1", ">u8", "<f2", ">f8", "<i2")
        ],
        "npz": [
            members(x=integers(1), y=integers()),
            members(format=npy("|S3", (), b"csr"), indptr=integers(0, 1, 2), indices=integers(2, 0), **common),
            members(format=npy("|S3", (), b"csc"), indptr=integers(0, 1, 2, 2), indices=integers(1, 0), **common),
            members(format=npy("<U3", (), "coo".encode("utf-32-le")), row=integers(1, 0), col=integers(2, 0), **common),
            members(format=npy("|S3", (), b"coo"), coords=npy("|u1", (2, 2), bytes([1, 0, 2, 0])), **common),
            members(format=npy("|S3", (), b"bsr"), indptr=integers(0, 1), indices=integers(2), **with_data(1, 2, 1)),
            members(format=npy("|S3", (), b"dia"), offsets=integers(-1, 2), **with_data(2, 1)),
        ],
        "safetensors": [safetensors(dtype) for dtype in ("F16", "BF16", "I16")],
    }


if __name__ == "__main__":
    for target, files in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(files):
            (folder / f"seed-{number}").write_bytes(content)
