"""Factories of score files and label files."""

import io
import json

import numpy as np


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def encode_npz(arrays, save=np.savez_compressed):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def write_file(directory, name, content):
    """Write bytes and text unchanged, and encode anything else according to the suffix of `name`."""
    path = directory / name
    if not isinstance(content, bytes | str):
        to_json = lambda value: json.dumps(value, default=np.ndarray.tolist)  # noqa: E731
        content = {".npy": encode_npy, ".npz": encode_npz, ".json": to_json}[path.suffix](content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_files(directory, arrays, suffix=".npy"):
    for name, array in arrays.items():
        write_file(directory, name + suffix, array)
    return directory


def build_mask(frame_count, *intervals):
    return np.array([any(start <= frame < end for start, end in intervals) for frame in range(frame_count)], np.uint8)
