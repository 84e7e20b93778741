"""Locates the file that a video was scored from. A file with other content is never substituted."""

import os
from collections import defaultdict
from contextlib import suppress
from operator import ne
from pathlib import Path

from vadscore.errors import InputError, InputNotFoundError, NotFoundError
from vadscore.store.files import compute_digest, get_signature_size, read_file_signature
from vadscore.store.records import Video


class SourceFileLocator:
    """Searches a video's stored path, and then `search_directory` recursively for its file name."""

    def __init__(self, search_directory: str | Path | None = None) -> None:
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        self._paths_by_size: dict[str, dict[str, list[str]]] = {}
        self._verified_paths: dict[str, str] = {}
        if search_directory is not None:
            if not Path(search_directory).is_dir():
                raise NotFoundError(f"{search_directory}: no such directory")
            for directory, directory_names, file_names in os.walk(Path(search_directory).absolute()):
                for name in (*directory_names, *file_names):
                    self._paths_by_name[name].append(f"{directory}{os.sep}{name}")

    def find_verified(self, video: Video) -> Path:
        """Return a file with the content that was scored."""
        if video.name not in self._verified_paths:
            self._verified_paths[video.name] = self._find_source(video, field_count=3)
        return Path(self._verified_paths[video.name]).absolute()

    def find_unverified(self, video: Video) -> str:
        """Like `find_verified`, but trusts the size and modification time, so that a moved archive is not hashed."""
        return self._verified_paths.get(video.name) or self._find_source(video, field_count=2)

    def _find_source(self, video: Video, field_count: int) -> str:
        """A file is hashed unless the first `field_count` fields of its signature equal those of `video`."""
        if video.live:
            raise InputError(f"{video.name} is a live camera, whose footage was not recorded")

        def has_same_content(path: str) -> bool:
            try:
                signature = read_file_signature(path)
                if (
                    not video.digest
                    or signature.split("-")[:field_count] == video.file_signature.split("-")[:field_count]
                ):
                    return True
                return (
                    get_signature_size(video.file_signature) in ("", get_signature_size(signature))
                    and compute_digest(path) == video.digest
                )
            except (FileNotFoundError, NotADirectoryError):
                return False
            except OSError as error:
                raise InputError(f"{error.filename or path}: {error.strerror}") from error

        if has_same_content(video.source):
            return video.source
        name = video.source.rpartition(os.sep)[2]
        if moved_path := next(filter(has_same_content, self._list_candidates(name, video)), None):
            return moved_path
        # Recorders give many files the same name, so a file elsewhere counts as changed only if its name is unique.
        for path in video.source, *(self._paths_by_name[name] if len(self._paths_by_name[name]) == 1 else ()):
            if os.path.exists(path):  # noqa: PTH110 (Path is too slow for thousands of files)
                raise InputError(f"{path} has changed since it was scored; score it again")
        raise InputNotFoundError(f"{video.source} is no longer there; pass its new directory as --footage")

    def _list_candidates(self, name: str, video: Video) -> list[str]:
        """List the files with this name and the size of `video`, those with the most similar path suffix first."""
        if name not in self._paths_by_size:
            self._paths_by_size[name] = defaultdict(list)
            for path in self._paths_by_name[name]:
                with suppress(OSError):
                    self._paths_by_size[name][get_signature_size(read_file_signature(path))].append(path)
        paths = (
            self._paths_by_size[name][get_signature_size(video.file_signature)]
            if video.file_signature
            else self._paths_by_name[name]
        )
        source_components = video.source.split(os.sep)[::-1]  # noqa: PTH206
        return sorted(paths, key=lambda path: list(map(ne, path.split(os.sep)[::-1], source_components)))  # noqa: PTH206
