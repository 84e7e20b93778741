"""The number of a call's decoders, and whether they are threads, processes or NVDEC sessions."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from vadscore.engine.scoring.decoder_process import DecoderProcess
from vadscore.engine.scoring.decoding import DecodedItem, JobDecoder
from vadscore.engine.scoring.file_scoring import DecodeFunction
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.video.container import Container
from vadscore.engine.video.decoders import NVDEC_IF_SUPPORTED, has_nvdec
from vadscore.errors import InputError
from vadscore.kernels.threads import resolve_thread_count

_MAX_THREADS = 8
"""More threads than this contend for the GIL."""
_MAX_PROCESSES = 64
_MIN_BYTES_PER_PROCESS = 8 << 20
"""Less video takes no longer to decode than a process takes to start."""
_MAX_SIZED_JOBS = 1024
_MAX_NVDEC_SESSIONS = 4
_MIN_NVDEC_PIXELS = 1280 * 720
"""A session's calls hold this process's GIL for each packet, which only large frames repay."""


def create_decoders(
    job_decoder: JobDecoder, jobs: Sequence[Job], max_count: int, is_model_fast: bool
) -> list[AbstractContextManager[DecodeFunction]]:
    """Return up to `max_count` decoders. With `is_model_fast`, the GIL and not the model limits the rate."""
    core_count = resolve_thread_count()
    samples_one_frame = job_decoder.sampler_factory.samples_one_frame
    if samples_one_frame and is_model_fast and os.name == "posix" and job_decoder.decoder != "nvdec":
        process_count = min(core_count, max_count, _MAX_PROCESSES, _sum_file_sizes(jobs) // _MIN_BYTES_PER_PROCESS)
        if process_count > 1:
            job_decoder = replace(job_decoder, thread_count=max(core_count // process_count, 1))
            decoders = [_open_process(job_decoder) for _ in range(process_count)]
            nvdec_decoder = replace(job_decoder, decoder=NVDEC_IF_SUPPORTED, thread_count=1)
            session_count = _count_nvdec_sessions(job_decoder, jobs, process_count)
            return [*decoders, *(_open_thread(nvdec_decoder) for _ in range(session_count))]
    if job_decoder.device != "cpu":
        thread_count = _MAX_THREADS
    else:
        thread_count = min(core_count, _MAX_THREADS) if samples_one_frame else 1
    thread_count = max(min(thread_count, max_count), 1)
    job_decoder = replace(job_decoder, thread_count=max(core_count // thread_count, 1))
    return [_open_thread(job_decoder) for _ in range(thread_count)]


def wrap_items(items: Generator[DecodedItem, None, None]) -> Generator[list[DecodedItem], None, None]:
    with closing(items):
        yield from ([item] for item in items)


@contextmanager
def _open_thread(job_decoder: JobDecoder) -> Iterator[DecodeFunction]:
    thread_decoder = replace(job_decoder)
    yield lambda job: wrap_items(thread_decoder.decode_job(job))


@contextmanager
def _open_process(job_decoder: JobDecoder) -> Iterator[DecodeFunction]:
    # A process that opened NVDEC would need a CUDA context of its own.
    with closing(DecoderProcess(replace(job_decoder, decoder="pyav"))) as process:
        yield lambda job: process.decode_job(replace(job, stored={}))


def _count_nvdec_sessions(job_decoder: JobDecoder, jobs: Sequence[Job], process_count: int) -> int:
    """Return the number of NVDEC threads to run beside the processes. The frame size is sampled from three jobs."""
    if job_decoder.decoder != "auto" or len(jobs) <= process_count or not has_nvdec(job_decoder.device):
        return 0
    if min(_read_pixel_count(jobs[index]) for index in (0, len(jobs) // 2, -1)) < _MIN_NVDEC_PIXELS:
        return 0
    return min(_MAX_NVDEC_SESSIONS, len(jobs) - process_count)


def _read_pixel_count(job: Job) -> int:
    """Return the area of a frame, or 0 if the header is unreadable. The job's decoder reports that error."""
    path = Path(job.video.source)
    with suppress(InputError, OSError):
        if path.is_file():
            with closing(Container(path, headers_only=True)) as container:
                return container.stream.cctx.width * container.stream.cctx.height
    return 0


def _sum_file_sizes(jobs: Sequence[Job]) -> int:
    byte_count = 0
    for job in islice(jobs, _MAX_SIZED_JOBS):
        with suppress(OSError):
            byte_count += Path(job.video.source).stat().st_size
    return byte_count
