"""Matches input files with a run's videos, and keeps the stored cameras and start times up to date."""

import os
from collections import ChainMap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from vadscore.engine.scoring.camera_names import assign_camera_names
from vadscore.engine.scoring.cameras import CameraResolver, get_scored_rotation, has_same_frames, normalize_path
from vadscore.engine.scoring.inputs import InputFile
from vadscore.engine.scoring.layouts import is_dated_directory
from vadscore.engine.scoring.moves import MoveDetector, follow_moved_directories
from vadscore.engine.scoring.names import assign_video_names, strip_extension
from vadscore.engine.scoring.overwriting import OVERWRITTEN_MARKER, archive_video
from vadscore.messages import format_count
from vadscore.store.files import compute_digest, get_signature_size, read_file_signature
from vadscore.store.garbage_collection import pause_garbage_collection
from vadscore.store.records import Video
from vadscore.store.site import CHANNEL_SEPARATOR
from vadscore.store.writer import RunWriter


@pause_garbage_collection()
def match_videos(
    inputs: Sequence[InputFile], writer: RunWriter, resolver: CameraResolver, camera: str | None = None
) -> list[Video]:
    """Return a record for each input. Call this inside `writer.plan_changes`.

    Args:
        inputs: The files to score.
        writer: The run. Its records are updated for the site's rules and for moved files.
        resolver: The site's rules.
        camera: The camera to assign to all `inputs`.

    Returns:
        The stored record if the run has rows of the file's content, and otherwise one without a file signature.
    """
    outdated_names = _resolve_stored_videos(
        writer, resolver, {file.path for file in inputs} if camera else set(), camera
    )
    stored_by_source = {video.source: video for video in writer.videos.values()}
    videos: dict[int, Video] = {}
    unmatched: dict[int, Video] = {}
    for index, file in enumerate(inputs):
        stored = stored_by_source.get(file.path)
        if stored and stored.name not in outdated_names and (unchanged := _match_content(stored, writer)):
            videos[index] = unchanged
        else:
            video = Video(stored.name if stored else "", file.path)
            explicit_camera = camera or (stored.camera_id if stored and stored.camera_is_explicit else None)
            unmatched[index] = resolver.resolve_video(_assign_camera(video, explicit_camera))
    if unmatched:
        videos |= _match_changed_paths(unmatched, inputs, writer, resolver)
    return [videos[index] for index in range(len(inputs))]


@pause_garbage_collection()
def rename_cameras(writer: RunWriter) -> None:
    """Give each stored camera its shortest unambiguous name. Call this inside `writer.plan_changes`."""
    names = _name_cameras(writer.videos.values(), writer)
    for video in [
        video for video in writer.videos.values() if names.get(video.camera_id, video.camera) != video.camera
    ]:
        writer.update_video(video.name, replace(video, camera=names[video.camera_id]))


def find_vanished_directories(empty_directories: Iterable[str], videos: Iterable[Video]) -> dict[str, str]:
    """Return a message for each of `empty_directories` that contained any of `videos`, such as a mount point."""
    prefixes = tuple(path + os.sep for path in empty_directories if not is_dated_directory(normalize_path(path)))
    sources = [video.source for video in videos if video.source.startswith(prefixes) and not video.forgotten]
    return {
        prefix[:-1]: f"{prefix[:-1]} is empty, but the run has {format_count(count, 'video')} from it; is its disk "
        "mounted? If the files were deleted on purpose, remove the directory"
        for prefix in (prefixes if sources else ())
        if (count := sum(source.startswith(prefix) for source in sources))
    }


def _resolve_stored_videos(
    writer: RunWriter, resolver: CameraResolver, explicit_paths: set[str], camera: str | None
) -> set[str]:
    """Apply the site's rules to all stored videos. Returns those whose masks or rotation need scoring again."""
    updates = {}
    outdated_names = set()
    for name, stored in writer.videos.items():
        is_reassigned = stored.source in explicit_paths and not (
            stored.camera_is_explicit and stored.camera_id == camera
        )
        if (resolver.is_resolved(stored) and not is_reassigned) or stored.live:
            continue
        video = resolver.resolve_video(_assign_camera(stored, camera) if is_reassigned else stored)
        if _are_scores_valid(stored, video, resolver) or stored.forgotten or not os.path.lexists(stored.source):
            updates[name] = video
        else:
            outdated_names.add(name)
    camera_names = _name_cameras((writer.videos | updates).values(), writer) if updates else {}
    for name, video in updates.items():
        writer.update_video(name, _rename_camera(video, camera_names))
    return outdated_names


def _are_scores_valid(stored: Video, video: Video, resolver: CameraResolver) -> bool:
    """Return whether the scores of `stored` still apply once it is resolved to `video`."""
    if stored.rules_digest:
        return has_same_frames(stored, video)
    # A record of format 1 or 2 keeps its scores, unless the site file now rotates it or lists it under other masks.
    is_listed = CHANNEL_SEPARATOR not in (video.camera_id or CHANNEL_SEPARATOR)
    has_other_masks = is_listed and resolver.get_ignore_masks(video) != resolver.get_ignore_masks(stored)
    return not (has_other_masks or get_scored_rotation(video))


def _match_content(stored: Video, writer: RunWriter) -> Video | None:
    """Return the record of `stored` if its file has the content that was scored."""
    with suppress(OSError):  # Decoding reports the file and the cause.
        signature = read_file_signature(stored.source)
        if signature == stored.file_signature:
            return stored
        has_same_size = get_signature_size(signature) == get_signature_size(stored.file_signature)
        if has_same_size and compute_digest(stored.source) == stored.digest:
            writer.update_video(stored.name, replace(stored, file_signature=signature))
            return writer.videos[stored.name]
    return None


def _match_changed_paths(
    videos: dict[int, Video], inputs: Sequence[InputFile], writer: RunWriter, resolver: CameraResolver
) -> dict[int, Video]:
    """Complete the records of new and changed files, by input index. Those of new paths have no name yet."""
    detector = MoveDetector(writer.videos.values(), {video.source for video in videos.values() if video.name}, resolver)
    moves = {index: stored for index, video in videos.items() if (stored := detector.pop_previous_video(video))}
    # A recorder that rotates its files (a.ts to a.1.ts) moves one video onto the path of another.
    indices_by_name = {stored.name: index for index, stored in moves.items()}
    for index, video in videos.items():
        if video.name and (index in moves or video.name in indices_by_name):
            archived = archive_video(writer.videos[video.name], writer)
            if video.name in indices_by_name:
                moves[indices_by_name[video.name]] = archived
            videos[index] = replace(video, name="")
    names = _name_new_paths([index for index, video in videos.items() if not video.name], inputs, moves, writer)
    camera_names = _name_cameras([*writer.videos.values(), *videos.values()], writer)
    for index, video in videos.items():
        if video.name:
            writer.replace_video(video.name)
        elif stored := moves.get(index):
            moved = replace(stored, name=names[index], source=video.source)
            video = resolver.resolve_video(_assign_camera(moved, video.camera_id if video.camera_is_explicit else None))
            with suppress(OSError):
                video = replace(video, file_signature=read_file_signature(video.source))
            writer.update_video(stored.name, _rename_camera(video, camera_names))
        videos[index] = replace(
            video, name=video.name or names[index], camera=camera_names.get(video.camera_id, video.camera)
        )
    follow_moved_directories([(stored, videos[index]) for index, stored in moves.items()], writer, resolver)
    return videos


def _name_new_paths(
    indices: list[int], inputs: Sequence[InputFile], moves: dict[int, Video], writer: RunWriter
) -> dict[int, str]:
    # A moved video keeps its name if that is still a suffix of its path, as when a whole directory was moved.
    names = {
        index: stored.name
        for index, stored in moves.items()
        for path in (inputs[index].path, strip_extension(inputs[index]))
        if normalize_path(path).endswith(f"/{stored.name}")
    }
    if indices := [index for index in indices if index not in names]:
        stored_videos = ChainMap(writer.videos, writer.foreign_videos)
        moved_names = {stored.name for stored in moves.values()}
        stored_stems = {
            os.path.splitext(video.source)[0]  # noqa: PTH122
            for video in (*writer.videos.values(), *writer.foreign_videos.values())
            if video.name not in moved_names and not video.source.endswith(OVERWRITTEN_MARKER)
        }
        new_names = assign_video_names([inputs[index] for index in indices], stored_videos, stored_stems)
        names |= zip(indices, new_names, strict=True)
    return names


def _name_cameras(videos: Iterable[Video], writer: RunWriter) -> dict[str | None, str]:
    camera_ids = {video.camera_id for video in videos} | {video.camera_id for video in writer.foreign_videos.values()}
    return dict(assign_camera_names([camera_id for camera_id in camera_ids if camera_id]).items())


def _rename_camera(video: Video, names: dict[str | None, str]) -> Video:
    name = names.get(video.camera_id, video.camera)
    return video if name == video.camera else replace(video, camera=name)


def _assign_camera(video: Video, camera: str | None) -> Video:
    return replace(video, camera=camera, camera_id=camera, camera_is_explicit=True) if camera else video
