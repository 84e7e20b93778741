"""A decoder in a process of its own, so that the work per packet and frame does not hold the scheduler's GIL.

The process runs this module. It is not started by `multiprocessing`, which would import the user's main module again.
"""

import os
import pickle
import socket
import struct
import subprocess
import sys
import time
import traceback
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import numpy as np

from vadscore.engine.scoring.decoding import DecodedItem, JobDecoder
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Failed, FinalStep, Opened

_HEADER = struct.Struct("=QQ")  # bytes of the pickle, and the number of out-of-band buffers
_MAX_MESSAGE_ITEMS = 32
_MAX_MESSAGE_DELAY_S = 0.1
_SOCKET_BUFFER_BYTES = 4 << 20


class DecoderProcess:
    """Decodes one job at a time. A crash of the decoder fails only that job, and the next one starts a new process."""

    def __init__(self, job_decoder: JobDecoder) -> None:
        self._job_decoder = job_decoder
        self._process: subprocess.Popen[bytes] | None = None

    def decode_job(self, job: Job) -> Generator[list[DecodedItem], None, None]:
        try:
            if self._process is None:
                self._start_process()
            _send_message(self._socket, job)
            while True:
                items = _receive_message(self._socket)
                if isinstance(items, str):
                    raise RuntimeError(f"the decoder process of {job.video.source} failed:\n{items}")
                yield items
                if isinstance(items[-1], FinalStep):
                    return
        except (EOFError, ConnectionError):
            yield [Failed(job.video, f"{job.video.source}: the decoder process ended with status {self.close()}")]

    def close(self) -> int | None:
        """Stop the process, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        self._socket.close()
        process.kill()
        return process.wait()

    def _start_process(self) -> None:
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            child_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
            # BLAS is not used there, and starting its threads takes longer than importing NumPy.
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment,
                process_group=0,  # Ctrl-C reaches only the parent. This process ends when its socket closes.
            )
        _send_message(self._socket, self._job_decoder)


def _send_message(connection: socket.socket, message: object) -> None:
    """Arrays travel out of band, so that neither side copies them while it holds the GIL."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    sizes = np.array([view.nbytes for view in views], np.uint64)
    connection.sendall(_HEADER.pack(len(body), len(views)) + sizes.tobytes() + body)
    for view in views:
        connection.sendall(view)


def _receive_message(connection: socket.socket) -> Any:
    body_size, buffer_count = _HEADER.unpack(_receive_bytes(connection, _HEADER.size))
    head = _receive_bytes(connection, 8 * buffer_count + body_size)
    ends = np.cumsum(np.frombuffer(head, np.uint64, buffer_count)).tolist()
    data = _receive_bytes(connection, ends[-1] if ends else 0)
    buffers = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return pickle.loads(head[8 * buffer_count :], buffers=buffers)


def _receive_bytes(connection: socket.socket, size: int) -> memoryview:
    view = np.empty(size, np.uint8).data
    offset = 0
    while offset < size:
        if not (count := connection.recv_into(view[offset:], 0, socket.MSG_WAITALL)):
            raise EOFError
        offset += count
    return view


def _serve_jobs(connection: socket.socket) -> None:
    job_decoder: JobDecoder = _receive_message(connection)
    while True:
        items: list[DecodedItem] = []
        send_time = time.monotonic() + _MAX_MESSAGE_DELAY_S
        for item in job_decoder.decode_job(_receive_message(connection)):
            items.append(item)
            is_due = len(items) >= _MAX_MESSAGE_ITEMS or time.monotonic() > send_time
            if is_due or isinstance(item, Opened | FinalStep):
                _send_message(connection, items)
                items = []
                send_time = time.monotonic() + _MAX_MESSAGE_DELAY_S


if __name__ == "__main__":
    with socket.socket(fileno=sys.stdin.fileno()) as parent, suppress(EOFError, ConnectionError):
        try:
            _serve_jobs(parent)
        except (EOFError, ConnectionError):
            raise
        except Exception:
            _send_message(parent, traceback.format_exc())
