"""`vadscore serve`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vadscore.cli.console import print_message
from vadscore.cli.options import Select, add_detector_options
from vadscore.cli.watch import AnyCertificate, ClipQuota, Mqtt, Threshold, Webhook
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import NotFoundError


@add_detector_options(without=("site",))
def command(
    settings: Settings,
    run: Annotated[Path, Argument(metavar="RUN", help="The run directory. It is created if necessary.")],
    inputs: Annotated[
        list[Path] | None, Argument(metavar="[INPUT]...", help="Directories to score as a recorder writes them.")
    ] = None,
    site: Annotated[Path | None, Option(metavar="FILE", help="The site file. Changes apply while running.")] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port to listen on.")] = 8420,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where users reach the server, with a proxy's path prefix.")
    ] = None,
    keep_days: Annotated[float | None, Option(metavar="N", help="Forget older scores. Default: keep all.")] = None,
    threshold: Threshold = None,
    select: Select = None,
    webhook: Webhook = None,
    mqtt: Mqtt = None,
    any_certificate: AnyCertificate = False,
    clip_quota: ClipQuota = 1000.0,
) -> None:
    """Serve the web application and the API, and score the site's cameras and the inputs."""
    import os
    from urllib.parse import quote

    from vadscore.engine.live import WatchSettings
    from vadscore.server.app import Server, open_listener
    from vadscore.server.auth import TOKEN_VARIABLE, Credentials, get_token_path, load_token
    from vadscore.server.service import Service
    from vadscore.server.settings import ServerSettings

    for path in inputs or ():
        if not path.exists():
            raise NotFoundError(f"{path}: no such file or directory")
    watch_settings = WatchSettings(
        threshold=threshold,
        select=select,
        webhook=webhook,
        mqtt=mqtt,
        any_certificate=any_certificate,
        clip_quota=clip_quota,
    )
    with open_listener(host, port) as listener:
        server_settings = ServerSettings(
            run=run,
            inputs=tuple(inputs or ()),
            site=site,
            detector=settings,
            watch=watch_settings,
            host=host,
            port=listener.getsockname()[1],
            public_url=public_url,
            keep_days=keep_days,
        )
        token = load_token()
        server = Server(Service(server_settings, Credentials(token)))
        if sys.stderr.isatty():  # A log must not contain the token.
            print_message(f"Serving {run} at {server_settings.base_url}/#token={quote(token, safe='')}")
        else:
            token_source = f"${TOKEN_VARIABLE}" if os.environ.get(TOKEN_VARIABLE) else get_token_path()
            print_message(f"Serving {run} at {server_settings.base_url}/ with the token in {token_source}")
        # After its shutdown, uvicorn raises the signal again under the handlers that it found.
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])
