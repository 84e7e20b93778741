"""A camera's night: 1080p H.264 at 15 frames a second and 3 Mbit/s that is still for 95% of its time. Needs ffmpeg."""

import hashlib
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

FPS = 15
SECONDS = 180
# The shared night_lane begins with black frames, and later shows people.
BACKGROUND_START_S = 1
BACKGROUND_DURATION_S = 13
ENCODER_OPTIONS = "-c:v libx264 -preset superfast -b:v 3M -maxrate 4M -bufsize 6M -bf 0 -g 30 -sc_threshold 0"


@dataclass(frozen=True)
class Incident:
    """A shared clip from `clip_s` on, overlaid from `start_s` to `end_s` on a `size_fraction` of each side."""

    clip: str
    clip_s: float
    start_s: float
    end_s: float
    size_fraction: float = 1.0


INCIDENTS = (
    Incident("Fighting033_x264", 21, 37.4, 41.4),  # across two 10-second files
    Incident("Explosion021_x264", 5, 92.4, 93.4),  # between the keyframes of seconds 92 and 94
    Incident("Arson009_x264", 7.4, 143, 147),
)


@dataclass(frozen=True)
class Night:
    whole: Path
    parts: Path
    """A directory with the same packets as 10-second files."""
    incidents: tuple[Incident, ...]


def make_night(shared, incidents=INCIDENTS, seconds=SECONDS, encoder=ENCODER_OPTIONS, size=(1080, 1920), noise=4):
    """Encode a night, or return the one that the temporary directory caches for these arguments."""
    parameters = BACKGROUND_START_S, BACKGROUND_DURATION_S, incidents, seconds, encoder, size, noise
    key = hashlib.sha256(repr(parameters).encode()).hexdigest()[:10]
    directory = Path(tempfile.gettempdir(), f"vadscore-night-{key}")
    if not directory.exists():
        with tempfile.TemporaryDirectory() as temporary:
            staging_directory = Path(temporary, "night")
            staging_directory.mkdir()
            _encode_night(Path(shared), staging_directory / "night.mp4", incidents, seconds, encoder, size, noise)
            _split_into_segments(staging_directory)
            staging_directory.rename(directory)
    return Night(directory / "night.mp4", directory / "gate", incidents)


def repeat_night(night, repeat_count, directory):
    """Repeat the packets of `night`, so that start-up is a smaller fraction of a measurement."""
    _run_ffmpeg(f"-stream_loop {repeat_count - 1} -i", night.whole, "-c copy", directory / "night.mp4")
    _split_into_segments(directory)
    incidents = [
        replace(incident, start_s=incident.start_s + repetition * SECONDS, end_s=incident.end_s + repetition * SECONDS)
        for repetition in range(repeat_count)
        for incident in night.incidents
    ]
    return Night(directory / "night.mp4", directory / "gate", tuple(incidents))


def _split_into_segments(directory):
    (directory / "gate").mkdir()
    parts = directory / "gate" / "2026-03-01_02-%04d.mp4"
    _run_ffmpeg("-i", directory / "night.mp4", "-c copy -f segment -segment_time 10 -reset_timestamps 1", parts)
    for part in sorted(directory.glob("gate/*")):
        minute, second = divmod(10 * int(part.stem[-4:]), 60)
        part.rename(part.with_stem(f"2026-03-01_02-{minute:02}-{second:02}"))


def _encode_night(shared, path, incidents, seconds, encoder, size, noise):
    height, width = size
    inputs = [f"-ss {BACKGROUND_START_S} -t {BACKGROUND_DURATION_S} -i", shared / "footage/quiet/night_lane.mp4"]
    graph = [f"[0]fps={FPS},scale={width}:{height},loop=-1:{BACKGROUND_DURATION_S * FPS},setpts=N/{FPS}/TB[v0]"]
    for index, incident in enumerate(incidents, 1):
        inputs += [
            f"-ss {incident.clip_s} -t {incident.end_s - incident.start_s} -i",
            shared / "clips" / f"{incident.clip}.mp4",
        ]
        scale = ":".join(str(round(side * incident.size_fraction / 2) * 2) for side in (width, height))
        graph += [
            f"[{index}]fps={FPS},scale={scale},setpts=PTS+{incident.start_s}/TB[i{index}]",
            f"[v{index - 1}][i{index}]overlay=(W-w)/2:(H-h)*2/3:eof_action=pass[v{index}]",
        ]
    graph.append(f"[v{len(incidents)}]noise=c0s={noise}:c0f=t,setsar=1")
    _run_ffmpeg(*inputs, "-filter_complex", ";".join(graph), f"-an -r {FPS} -t {seconds} {encoder}", path)


def _run_ffmpeg(*parts):
    arguments = [argument for part in parts for argument in (part.split() if isinstance(part, str) else [part])]
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *arguments], check=True)
