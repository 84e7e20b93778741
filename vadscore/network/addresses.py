"""URLs of cameras, webhooks and brokers. Only `Address.reveal_url` returns their secrets."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import quote

from vadscore.errors import UsageError

_HOST_PATTERN = re.compile(r"(\[[0-9A-Za-z:.%]+\]|[\w.-]+)(?::(\d{1,5}))?")
_AUTHORITY_END_PATTERN = re.compile(r"[/?#]|$")


@dataclass(frozen=True)
class Address:
    """A parsed URL. `str` and `repr` show only its scheme, host and port."""

    scheme: str
    host: str
    """Includes the port, if the URL has one."""
    credentials: str = field(repr=False)
    """`user:password`, percent-encoded, or empty."""
    path: str = field(repr=False)
    """Includes the query. Recorders and webhooks put tokens and passwords in either, so both are secret."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}"

    def reveal_url(self, include_credentials: bool = True) -> str:
        userinfo = f"{self.credentials}@" if include_credentials and self.credentials else ""
        return f"{self.scheme}://{userinfo}{self.host}{self.path}"


def parse_address(url: str, subject: str, schemes: Collection[str]) -> Address:
    """Parse a URL whose password may contain any character unescaped, provided that the host stays unambiguous.

    Args:
        url: The URL as the user typed it.
        subject: What the URL addresses, such as "the webhook". Error messages use it in place of the URL.
        schemes: The allowed schemes, in lower case.

    Returns:
        The address, with its credentials and path percent-encoded.

    Raises:
        UsageError: The scheme is not allowed, or the host is invalid or ambiguous.
    """
    scheme, _, remainder = url.strip().partition("://")
    if scheme.lower() not in schemes:
        raise UsageError(f"{subject} must begin with {' or '.join(f'{allowed}://' for allowed in schemes)}")
    if not remainder.isprintable():
        raise UsageError(f"{subject} has a control character in its URL")
    credentials, _, location = remainder.rpartition("@")
    rfc_authority = get_authority(remainder)
    if len(rfc_authority) < len(credentials) and is_valid_host(rfc_authority.rpartition("@")[2]):
        # A wrong guess would send the password to the wrong host.
        raise UsageError(
            f"{subject} has a URL that can be read in two ways. In a password write / as %2F, ? as %3F and # as %23; "
            "after the host write @ as %40"
        )
    host = get_authority(location)
    if not is_valid_host(host):
        raise UsageError(f"{subject} has no valid host and port in its URL")
    credentials = quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", credentials), safe="%:")
    return Address(scheme.lower(), host, credentials, quote(location[len(host) :], safe="%/?#[]:!$&'()*+,;="))


def get_authority(text: str) -> str:
    """Return the part of a URL without its scheme that precedes the path, query and fragment."""
    return _AUTHORITY_END_PATTERN.split(text, maxsplit=1)[0]


def is_valid_host(text: str) -> bool:
    """Return whether `text` is a host name or IP address, with an optional port."""
    match = _HOST_PATTERN.fullmatch(text)
    return match is not None and 0 < int(match[2] or 1) < 65536
