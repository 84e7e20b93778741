"""RTSP, HTTP and MQTT servers on loopback."""

import getpass
import json
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.factories.videos import write_clip

GSTREAMER_PACKAGES = "python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good"


def wait_until(condition, timeout=90):
    """Return the first true value of `condition()`. The timeout only keeps a failing test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout} s"
        time.sleep(0.05)
    return value


def write_looped_clip(path, seconds, fps=30, size=(48, 64), loop_frame_count=240):
    """Write a long H.264 file by repeating the packets of a short clip."""
    loop_path = write_clip(path.with_name(".short.mp4"), loop_frame_count, size, fps, options={"bf": "0", "g": "30"})
    with av.open(str(loop_path)) as source, av.open(str(path), "w") as output:
        source_stream = source.streams.video[0]
        stream = output.add_stream_from_template(source_stream)
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
        for index in range(int(seconds * fps)):
            data, is_keyframe = packets[index % len(packets)]
            packet = av.Packet(data)
            packet.stream = stream
            packet.is_keyframe = is_keyframe
            packet.time_base = 1 / source_stream.average_rate
            packet.pts = index
            packet.dts = index
            packet.duration = 1
            output.mux(packet)
    return path


class RtspServer:
    """Streams an MP4 file in real time, from its start for each client. `login` is a (user, password) pair."""

    def __init__(self, clip, login=()):
        self.port = 0
        self._login = login
        self._pipeline = f'filesrc location="{clip}" ! qtdemux ! rtph264pay name=pay0 config-interval=-1'
        self.start()

    def get_url(self, path=0, login=""):
        return f"rtsp://{login}127.0.0.1:{self.port}/{path}"

    def start(self):
        script = Path(__file__).with_name("rtsp_server.py")
        command = ["/usr/bin/python3", "-I", script, str(self.port), self._pipeline, *self._login]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        line = self._process.stdout.readline()
        assert line, f"the RTSP server did not start; it needs: apt-get install {GSTREAMER_PACKAGES}"
        self.port = int(line)

    def suspend(self):
        """Stop sending, while the connections stay open."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def close(self):
        self._process.kill()
        self._process.communicate()


class HttpServer(ThreadingHTTPServer):
    """`routes` maps a path to a response body, or to a function of the request. `close` sets the event `closed`."""

    def __init__(self, routes, context=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.routes = routes
        self.requests = []
        self.posted = []
        self.closed = threading.Event()
        self._scheme = "https" if context else "http"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def get_url(self, path, login=""):
        return f"{self._scheme}://{login}127.0.0.1:{self.server_port}{path}"

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        route = self.server.routes.get(self.path.partition("?")[0])
        with suppress(OSError):
            if callable(route):
                route(self)
            else:
                self.write_response(404 if route is None else 200, {"Content-Length": len(route or b"")}, route or b"")

    def do_POST(self):
        self.server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()

    def write_response(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Mosquitto:
    """An MQTT broker without persistence. `login` is a (user, password) pair, and `tls` a (certificate, key) pair."""

    def __init__(self, directory, login=None, tls=None):
        with socket.create_server(("127.0.0.1", 0)) as free_socket:
            self.port = free_socket.getsockname()[1]
        self._login = login
        self._config_path = directory / "mosquitto.conf"
        self._clients = []
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", f"allow_anonymous {not login}".lower()]
        if login:
            subprocess.run(["mosquitto_passwd", "-c", "-b", directory / "passwords", *login], check=True)
            lines.append(f"password_file {directory / 'passwords'}")
        if tls:
            lines += [f"certfile {tls[0]}", f"keyfile {tls[1]}"]
        self._config_path.write_text("\n".join(lines) + "\n")
        self.start()

    def get_url(self, login="", path=""):
        return f"mqtt://{login}127.0.0.1:{self.port}{path}"

    def start(self):
        executable = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        self._process = subprocess.Popen([executable, "-c", self._config_path], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def subscribe_all(self):
        """Return a list that receives the (topic, payload) of every message, the retained ones first."""
        messages = []
        subscribed = threading.Event()
        client = self._connect_client()
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload))
        client.on_subscribe = lambda *_: subscribed.set()
        client.subscribe("#")
        wait_until(subscribed.is_set)
        return messages

    def publish(self, topic, payload, retain=False):
        self._connect_client().publish(topic, payload, qos=1, retain=retain).wait_for_publish(90)

    def close(self):
        for client in self._clients:
            client.disconnect()
        while self._clients:
            self._clients.pop().loop_stop()
        self._process.kill()
        self._process.wait()

    def _connect_client(self):
        client = Client(CallbackAPIVersion.VERSION2)
        if self._login:
            client.username_pw_set(*self._login)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        self._clients.append(client)
        return client

    def _is_listening(self):
        assert self._process.poll() is None, "mosquitto did not start"
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))


def write_certificate(directory):
    """Write a self-signed certificate for 127.0.0.1, and return its path and that of its key."""
    key_path = directory / "key.pem"
    certificate_path = directory / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=127.0.0.1 -addext"
    arguments = [*command.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key_path, "-out", certificate_path]
    subprocess.run(arguments, check=True, capture_output=True)
    return certificate_path, key_path
