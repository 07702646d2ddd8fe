"""Files of tensors, made from lines such as `name F32 3,8 63`: a type, a shape and a filling byte.

Libraries parse these containers, and would refuse nearly any changed byte for its checksum or
offsets. Changes to such lines reach the code that checks what the containers hold.
"""

import io
import json
import math
import re
import zipfile

import numpy as np

DTYPES = {
    **{f"I{8 * size}".encode(): f"i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}".encode(): f"u{size}" for size in (1, 8)},
    **{f"F{8 * size}".encode(): f"f{size}" for size in (2, 4, 8)},
    b"BF16": "V2",
    b"F8_E4M3": "V1",
    b"F8_E5M2": "V1",
    b"BOOL": "?",
    b"C64": "c8",
}
_LINE = re.compile(rb"^([\w.]+) (\w+) ((?:\d{1,3}\b,?){0,4}) (\d{1,3})$", re.MULTILINE)
_MOST_ELEMENTS = 1 << 16


def as_npz(lines):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, (_, array) in _tensors(lines).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return file.getvalue()


def as_safetensors(lines):
    header, data = {}, b""
    for name, (dtype, array) in _tensors(lines).items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def _tensors(lines):
    tensors = {}
    for name, dtype, sizes, filling in _LINE.findall(lines):
        shape = [int(size) for size in sizes.split(b",") if size]
        if dtype in DTYPES and math.prod(shape) <= _MOST_ELEMENTS:
            size = math.prod(shape) * np.dtype(DTYPES[dtype]).itemsize
            values = np.frombuffer(bytes([int(filling) % 256]) * size, DTYPES[dtype])
            tensors[name.decode()] = dtype.decode(), values.reshape(shape)
    return tensors
