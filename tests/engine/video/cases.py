"""Valid videos with unusual features. Each builder takes a directory and a size, and writes FRAME_COUNT frames."""

from tests.factories.videos import concatenate_files, overwrite_bytes, remux_video, write_clip, write_with_cover

FRAME_COUNT = 60
B_FRAMES = {"bf": "3", "g": "24", "x264-params": "b-adapt=0:scenecut=0"}
VARIABLE_RATE_TIMES = [index / 30 + (index > 20) * 2 + max(0, index - 40) / 10 for index in range(FRAME_COUNT)]


def make_builder(name, **settings):
    return lambda directory, size: write_clip(directory / name, FRAME_COUNT, size, **settings)


def write_overstated_header(directory, size):
    path = write_clip(directory / "a.avi", FRAME_COUNT, size)
    data = path.read_bytes()
    overwrite_bytes(path, data.index(b"avih") + 24, (500).to_bytes(4, "little"))
    return overwrite_bytes(path, data.index(b"strh") + 40, (500).to_bytes(4, "little"))


def write_edit_list(directory, size):
    times = [(index - 10) / 30 for index in range(FRAME_COUNT + 10)]
    return write_clip(directory / "a.mp4", FRAME_COUNT + 10, size, start=-10, times=times, options=B_FRAMES)


def write_trimmed_end(directory, size):
    path = write_clip(directory / "a.mp4", FRAME_COUNT + 30, size, options=B_FRAMES)
    data = path.read_bytes()
    ticks = int.from_bytes(data[data.index(b"mvhd") + 16 :][:4])
    return overwrite_bytes(path, data.index(b"elst") + 12, (ticks * FRAME_COUNT // 30).to_bytes(4))


def make_concatenated_builder(suffix, size_increase=0):
    def build(directory, size):
        first = write_clip(directory / f"1{suffix}", 25, size)
        second = write_clip(
            directory / f"2{suffix}", FRAME_COUNT - 25, (size[0] + size_increase, size[1] + size_increase), start=25
        )
        return concatenate_files(directory / f"a{suffix}", first, second)

    return build


def write_timestamps_in_decoding_order(directory, size):
    def edit(index, packet):
        packet.pts = packet.dts = index * packet.duration

    return remux_video(write_clip(directory / "1.mp4", FRAME_COUNT, size, options=B_FRAMES), directory / "a.mp4", edit)


def write_without_first_keyframe(directory, size):
    source = write_clip(directory / "1.ts", FRAME_COUNT + 24, size, start=-24, options=B_FRAMES)
    return remux_video(source, directory / "a.ts", lambda index, packet: index >= 5)


def make_trailer_builder(name):
    def build(directory, size):
        path = write_clip(directory / name, FRAME_COUNT, size)
        return overwrite_bytes(path, path.stat().st_size, b"a camera's own notes" * 30)

    return build


CASES = {
    "b-frames": make_builder("a.mp4", options=B_FRAMES),
    "sixteen b-frames": make_builder("a.mp4", options=B_FRAMES | {"bf": "16"}),
    "open gop": make_builder("a.mkv", options={"g": "12", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
    "raw open gop": make_builder("a.h264", options={"g": "56", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
    "overstated header": write_overstated_header,
    "edit list": write_edit_list,
    "trimmed end": write_trimmed_end,
    "stamps in decoding order": write_timestamps_in_decoding_order,
    "starts between keyframes": write_without_first_keyframe,
    "fragmented": make_builder("a.mp4", options=B_FRAMES, container_options={"movflags": "frag_keyframe+empty_moov"}),
    "live matroska": make_builder("a.mkv", container_options={"live": "1"}),
    "longer sound": make_builder("a.mkv", audio_seconds=4),
    "cover art": lambda directory, size: write_with_cover(directory / "a.mp4", FRAME_COUNT, size),
    "mp4 with trailer": make_trailer_builder("a.mp4"),
    "mkv with trailer": make_trailer_builder("a.mkv"),
    "variable rate mp4": make_builder("a.mp4", times=VARIABLE_RATE_TIMES),
    "variable rate mkv": make_builder("a.mkv", times=VARIABLE_RATE_TIMES, audio_seconds=1),
    "variable rate ts": make_builder("a.ts", times=VARIABLE_RATE_TIMES),
    "variable rate m2ts": make_builder("a.m2ts", times=VARIABLE_RATE_TIMES, audio_seconds=1),
    "joined ts": make_concatenated_builder(".ts"),
    "size change ts": make_concatenated_builder(".ts", 32),
    "size change raw": make_concatenated_builder(".h264", -16),
    "raw h264": make_builder("a.h264", options=B_FRAMES),
    "raw hevc": make_builder("a.hevc", codec="libx265"),
    "raw mjpeg": make_builder("a.mjpeg", codec="mjpeg", pix_fmt="yuvj420p", fps=25),
    "avi with b-frames": make_builder("a.avi", options=B_FRAMES),
    "full range": make_builder("a.mp4", full_range=True),
    "bt709": make_builder("a.mp4", colorspace="itu709"),
    "grey": make_builder("a.mp4", pix_fmt="gray"),
    "10-bit": make_builder("a.mp4", pix_fmt="yuv420p10le"),
    "4:2:2": make_builder("a.mov", pix_fmt="yuv422p"),
    "interlaced": make_builder("a.ts", options={"flags": "+ildct+ilme"}),
    "hevc": make_builder("a.mp4", codec="libx265"),
    "vp9": make_builder("a.webm", codec="libvpx-vp9"),
    "mpeg-4": make_builder("a.avi", codec="mpeg4", options={"bf": "2"}),
    "mpeg-2": make_builder("a.mpg", codec="mpeg2video", options={"bf": "2"}),
    "flv": make_builder("a.flv", audio_seconds=1),
    "wmv": make_builder("a.wmv", codec="wmv2"),
    "wrong suffix": make_builder("a.mp4", format="mpegts"),
}
