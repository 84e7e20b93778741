"""Numeric arrays from .npy and .npz files and from memory. Nothing is ever unpickled."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from vadscore.bench.formats.limits import check_row_count
from vadscore.bench.formats.text_input import prefix_errors
from vadscore.errors import InputError
from vadscore.messages import get_first_line

PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_PICKLE_MAGICS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_MAX_ZIP_DIRECTORY_BYTES = 16 << 20


def create_pickle_error(description: str = "a pickle") -> InputError:
    return InputError(
        f"the file is {description}, which vadscore never loads, since unpickling can run arbitrary code. If you trust "
        "the file, load it in Python and save it with numpy.savez('converted.npz', **arrays), where `arrays` maps each "
        "video name to its numbers"
    )


def is_pickle(path: Path) -> bool:
    """Return whether `path` has a pickle's suffix, or starts with the magic bytes of protocols 2 to 5."""
    return path.suffix.lower() in PICKLE_SUFFIXES or _has_magic(path, _PICKLE_MAGICS)


def is_npy(path: Path) -> bool:
    """Return whether the content of `path` is a NumPy array, whatever its suffix."""
    return _has_magic(path, (npy.MAGIC_PREFIX,))


def open_npy(path: Path) -> NDArray[Any]:
    """Memory-map a .npy file, so that its header cannot allocate more than the file's size."""
    with _translate_npy_errors(), path.open("rb") as file:
        _read_header(file)
        return npy.open_memmap(path, "r")


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    """Return an archive's arrays by name, in stored order. All sizes are checked before any array is decompressed."""
    try:
        with _BoundedFile(io.FileIO(path)) as archive_file, zipfile.ZipFile(archive_file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            value_count = 0
            for member in members:
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InputError("the archive has a compression that NumPy does not use; save it with numpy.savez")
                with prefix_errors(member.filename), _translate_npy_errors(), archive.open(member) as file:
                    value_count += _read_header(file)
                check_row_count(value_count)
            arrays = {}
            for member in members:
                with prefix_errors(member.filename), _translate_npy_errors(), archive.open(member) as file:
                    arrays[member.filename.removesuffix(".npy")] = npy.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"not a readable .npz file: {error}") from None
    if len(arrays) < len(members) or not arrays:
        raise InputError("two arrays have the same name" if arrays else "the archive contains no arrays")
    return arrays


def to_numeric_array(values: object) -> NDArray[Any]:
    """Convert a list, an array or a tensor to an array of real numbers."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"expected an array of numbers: {get_first_line(error)}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected numbers, got {repr(values)[:60]}")
    return array


def to_vector(values: object) -> NDArray[Any]:
    """Convert `values` to a one-dimensional array of real numbers, dropping axes of length 1."""
    array = to_numeric_array(values)
    if not array.size or (array.ndim > 1 and array.size != max(array.shape)):
        raise InputError(f"expected one number per unit or frame, got shape {array.shape}")
    check_row_count(array.size)
    return array.ravel()


class _BoundedFile(io.BufferedReader):
    """Limits the size of one read: `zipfile` reads the whole central directory, and creates an object per entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) > _MAX_ZIP_DIRECTORY_BYTES:
            raise InputError(f"the archive's index exceeds {_MAX_ZIP_DIRECTORY_BYTES >> 20} MB, which is the limit")
        return super().read(size)


def _has_magic(path: Path, magics: tuple[bytes, ...]) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8).startswith(magics)


def _read_header(file: Any) -> int:
    """Check that a .npy header describes real numbers, and return their count."""
    version = npy.read_magic(file)
    if version != (1, 0):  # Later versions exist for structured arrays, and can declare a header of gigabytes.
        raise ValueError(f"the header has version {version[0]}")
    shape, _, dtype = npy.read_array_header_1_0(file)
    if dtype.hasobject:
        raise create_pickle_error("a pickled array of Python objects")
    if dtype.kind not in "biuf" or min(shape, default=1) < 1:
        raise InputError(f"expected real numbers, got {dtype} of shape {shape}")
    return math.prod(shape)


@contextmanager
def _translate_npy_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, SyntaxError, OverflowError, TokenError) as error:
        raise InputError(f"not a .npy file of numbers: {error}") from None
