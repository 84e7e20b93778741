"""The settings and limits of the server."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from vadscore.engine.live.settings import WatchSettings
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import UsageError
from vadscore.network.addresses import parse_address


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A request that exceeds a size or length gets status 413, and one that exceeds a count gets 429."""

    upload_bytes: int = 512 << 20
    upload_duration_s: float = 3600.0
    upload_count: int = 32
    """Concurrent uploads."""
    body_bytes: int = 1 << 20
    """The body of any other request."""
    stream_count: int = 64
    """Concurrent clients of the alert stream."""


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """What the server scores, and where it is reached.

    Args:
        run: The run directory. It is created if necessary.
        inputs: Files and directories that are scored as they change.
        site: The site file. It is reloaded when it changes. The default, `RUN/site.toml`, need not exist.
        detector: The detector's settings, without the site.
        watch: How cameras are read, and where alerts are sent.
        host: The address to listen on.
        port: The port to listen on.
        public_url: The URL at which users reach the server. Its path is the prefix behind a reverse proxy.
        keep_days: Scores, alerts and pictures older than this are removed. By default nothing is.
        limits: The limits of requests.

    Raises:
        UsageError: `public_url` or `keep_days` is invalid.
    """

    run: Path
    inputs: tuple[Path, ...] = ()
    site: Path | None = None
    detector: Settings = field(default_factory=Settings)
    watch: WatchSettings = field(default_factory=WatchSettings)
    host: str = "127.0.0.1"
    port: int = 8420
    public_url: str | None = None
    keep_days: float | None = None
    limits: Limits = Limits()
    has_default_site: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_default_site", self.site is None)
        object.__setattr__(self, "site", self.site or self.run / "site.toml")
        if self.keep_days is not None and not 0 < self.keep_days < math.inf:
            raise UsageError(f"keep_days must be a finite number above 0, got {self.keep_days:g}")
        if self.public_url is not None:
            address = parse_address(self.public_url, "--public-url", ("http", "https"))
            if address.credentials or set(address.path) & set("?#;"):
                raise UsageError("--public-url must have no password, query or fragment")

    @property
    def base_url(self) -> str:
        """The start of links to the server, without a trailing slash."""
        if self.public_url:
            return self.public_url.strip().rstrip("/")
        host = "127.0.0.1" if self.host in ("0.0.0.0", "::") else self.host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def path_prefix(self) -> str:
        return urlsplit(self.base_url).path
