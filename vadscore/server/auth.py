"""The access token, and the sessions and links that are signed with it."""

import hmac
import os
import re
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from vadscore.errors import UsageError

TOKEN_VARIABLE = "VADSCORE_TOKEN"
MIN_TOKEN_LENGTH = 8
SESSION_LIFETIME_S = 30 * 86400
LINK_LIFETIME_S = 7 * 86400

_SIGNED_PATH_PATTERN = re.compile(r"/api/events/\w+/(?:picture|clip)")


def get_token_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "vadscore" / "token"


def load_token() -> str:
    """Return `$VADSCORE_TOKEN`, or else the token in `get_token_path()`, which is created on first use.

    Raises:
        UsageError: The token is too short, or is not printable ASCII without spaces.
    """
    source = f"${TOKEN_VARIABLE}"
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        path = get_token_path()
        if not path.exists():
            _create_token_file(path)
        path.chmod(0o600)
        token = path.read_text(errors="replace").strip()
        source = str(path)
    if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise UsageError(f"the token in {source} must have at least {MIN_TOKEN_LENGTH} ASCII characters and no spaces")
    return token


def _create_token_file(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:  # Its mode is 0600 from the start.
        file.write(secrets.token_urlsafe(32) + "\n")
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):  # A server that started at the same time has created it.
            os.link(file.name, path)


class Credentials:
    """Verifies the token, and signs with it. A new token therefore revokes all sessions and links."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self.cookie_name = f"vadscore_{self._compute_signature('cookie', '')[:8]}"
        """Browsers share cookies across ports, so servers with different tokens need different names."""

    def is_valid_token(self, candidate: str) -> bool:
        return hmac.compare_digest(candidate.encode(errors="replace"), self._token)

    def create_session(self) -> str:
        expiry = str(int(time.time()) + SESSION_LIFETIME_S)
        return f"{expiry}.{self._compute_signature('session', expiry)}"

    def is_valid_session(self, session: str) -> bool:
        expiry, _, signature = session.partition(".")
        return self._is_valid_signature("session", expiry, signature)

    def sign_path(self, path: str) -> str:
        """Return the path of an event's picture or clip with a query that grants access to it alone."""
        expiry = str(int(time.time()) + LINK_LIFETIME_S)
        return f"{path}?{urlencode({'expires': expiry, 'signature': self._compute_signature(path, expiry)})}"

    def is_valid_link(self, path: str, expiry: str, signature: str) -> bool:
        return bool(_SIGNED_PATH_PATTERN.fullmatch(path)) and self._is_valid_signature(path, expiry, signature)

    def _is_valid_signature(self, subject: str, expiry: str, signature: str) -> bool:
        is_authentic = hmac.compare_digest(
            signature.encode(errors="replace"), self._compute_signature(subject, expiry).encode()
        )
        return is_authentic and time.time() < int(expiry)

    def _compute_signature(self, subject: str, expiry: str) -> str:
        return hmac.new(self._token, f"{subject}\n{expiry}".encode(errors="replace"), "sha256").hexdigest()
