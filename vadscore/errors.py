"""The exception types of vadscore. The command line prints them without a traceback."""

from collections.abc import Collection
from importlib.util import find_spec

_EXTRAS = {"vlm": ("torch", "transformers"), "ray": ("ray",)}


class VadscoreError(Exception):
    """Base class of all errors. It is raised directly for a failure of the machine, such as exhausted memory."""


class UsageError(VadscoreError):
    """An argument or option is invalid, or conflicts with another argument of the same call."""


class InputError(VadscoreError):
    """The content of an input is unusable. A call that takes many videos or images reports it and continues."""


class NotFoundError(VadscoreError):
    """A file, run, camera, question or other named resource does not exist."""


class InputNotFoundError(InputError, NotFoundError):
    """A video or image does not exist."""


class ConflictError(VadscoreError):
    """A valid call conflicts with existing state, such as a run of another detector or an existing output."""


class MissingExtraError(NotFoundError):
    """The optional dependencies of `extra` are not installed."""

    def __init__(self, message: str, extra: str = "") -> None:
        super().__init__(message)
        self.extra = extra


def require_extra(extra: str, feature: str) -> None:
    """Raise `MissingExtraError`, naming `feature`, unless the packages of `extra` are installed."""
    if not all(map(find_spec, _EXTRAS[extra])):
        raise MissingExtraError(
            f'{feature} needs the extra {extra}. Install it with: pip install "vadscore[{extra}]"', extra
        )


def require_choice(parameter: str, value: str, allowed: Collection[str]) -> None:
    """Raise `UsageError`, naming `parameter` and listing `allowed`, unless `value` is in `allowed`."""
    if value not in allowed:
        raise UsageError(f"unknown {parameter} {value!r}; choose from {', '.join(allowed)}")
