"""Running the server on a loopback port, in the test's process."""

import json
import threading
from contextlib import contextmanager

import httpx

from tests.servers import wait_until
from vadscore.engine.scoring.settings import Settings
from vadscore.server.app import Server, open_listener
from vadscore.server.auth import Credentials
from vadscore.server.service import Service
from vadscore.server.settings import ServerSettings

TOKEN = "test-t0ken-test-t0ken"


@contextmanager
def run_server(run, model, wait=True, **settings):
    """Yield a client that sends the token. Its attribute `server` is the `Server`. `settings` are `ServerSettings`."""
    with open_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        server_settings = ServerSettings(run=run, detector=Settings(model), port=port, **settings)
        server = Server(Service(server_settings, Credentials(TOKEN)))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=90, trust_env=False
            ) as client:
                client.server = server
                wait_until(lambda: server.started and (not wait or client.get("/health").is_success))
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def open_alert_stream(client, **headers):
    """Yield an iterator of the (ID, payload) of each server-sent event."""

    def iterate_alerts(lines):
        for line in lines:
            if line.startswith("id: "):
                yield line.removeprefix("id: "), json.loads(next(lines).removeprefix("data: "))

    with client.stream("GET", "/api/stream", headers=headers) as response:
        lines = response.iter_lines()
        assert next(lines) == ": connected"
        yield iterate_alerts(lines)
