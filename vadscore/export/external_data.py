"""Validates the external data paths of a graph, since an exported directory may come from an untrusted source."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message

from vadscore.errors import VadscoreError
from vadscore.models.cache import get_or_compute


def require_local_weights(graph_path: Path) -> None:
    """Raise VadscoreError if the graph would read a file outside its directory, directly or through a link."""
    try:
        serialised_model = graph_path.read_bytes()
        digest = hashlib.sha256(serialised_model).hexdigest()
        # Importing onnx takes 0.7 s, so the list is cached. The files themselves are checked every time.
        locations = get_or_compute("locations", digest, lambda: _list_data_locations(serialised_model))
    except (OSError, DecodeError) as error:
        raise VadscoreError(f"{graph_path} cannot be read ({error}); export again") from error
    for location in locations:
        # ONNX Runtime interprets one reserved location as a memory address, so the file must also exist.
        path = graph_path.parent / location
        if not path.is_file() or path.resolve().parent != graph_path.parent.resolve():
            raise VadscoreError(
                f"{graph_path} reads weights from {location!r}, which is not a file in its directory; "
                "copy the whole directory, without links, or export again"
            )


def _list_data_locations(serialised_model: bytes) -> list[str]:
    import onnx

    def iter_locations(message: Any) -> Iterator[str]:
        """Tensors also occur in attributes, subgraphs and functions."""
        if isinstance(message, onnx.TensorProto):
            yield from (str(entry.value) for entry in message.external_data if entry.key == "location")
        elif not isinstance(message, onnx.ValueInfoProto):
            for field, value in message.ListFields():
                if field.message_type:
                    for child in [value] if isinstance(value, Message) else value:
                        yield from iter_locations(child)

    return sorted(set(iter_locations(onnx.load_model_from_string(serialised_model))))
