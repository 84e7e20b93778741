"""Downloading HLS playlists and segments on behalf of FFmpeg.

FFmpeg's HLS demuxer applies `tls_verify` and `ca_file` to the first playlist only, so all requests are made here.
"""

import base64
import io
import re
import time
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes, urljoin

import av
import httpx

from vadscore.engine.live.stream_errors import TLS_FAILURE, AuthenticationError, UnknownFormatError
from vadscore.errors import InputError
from vadscore.network.addresses import Address
from vadscore.network.http import create_http_client

MAX_RESOURCE_BYTES = 256 << 20

_PLAYLIST_SIGNATURE = b"#EXTM3U"
_UNUSED_RENDITION_PATTERN = re.compile(r"^#EXT-X-MEDIA:.*\bTYPE=(?:AUDIO|SUBTITLES)\b.*\n?", re.MULTILINE)
_URI_PATTERN = re.compile(r'^[^#\s][^\r\n]*|(?<=URI=")[^"\r\n]+', re.MULTILINE)
_ENCRYPTED_URL_PATTERN = re.compile(r"^crypto[+:]")


class HlsLoader:
    """Provides the `io_open` callback for one connection to an HLS stream. It opens only HTTP and HTTPS URLs."""

    def __init__(self, address: Address, timeout: float, any_certificate: bool) -> None:
        self.url = address.reveal_url(include_credentials=False)
        self.last_error: InputError | None = None
        """The last failure since a segment was loaded. PyAV would print an exception that a callback raises."""
        self._address = address
        self._timeout = timeout
        self._client = create_http_client(timeout, any_certificate, follow_redirects=True)
        self._auth_by_origin: dict[tuple[str, bytes], httpx.Auth] = {}

    def open_url(self, url: str, _flags: int, options: Mapping[str, str]) -> io.BytesIO:
        """Return the content of a playlist, key or segment. After a failure it is empty, and FFmpeg skips it."""
        try:
            return io.BytesIO(self._load_resource(url, options))
        except InputError as error:
            self.last_error = error
        except httpx.TimeoutException:
            self.last_error = InputError(f"silent for {self._timeout:g} s")
        except (httpx.HTTPError, httpx.InvalidURL, av.FFmpegError, ValueError) as error:
            # The error's own text may quote the URL.
            is_tls_failure = "CERTIFICATE_VERIFY_FAILED" in str(error)
            self.last_error = InputError(
                TLS_FAILURE if is_tls_failure else f"an HLS request failed ({type(error).__name__})"
            )
        return io.BytesIO()

    def close(self) -> None:
        self._client.close()

    def _load_resource(self, url: str, options: Mapping[str, str]) -> bytes:
        plain_url, is_encrypted = _ENCRYPTED_URL_PATTERN.subn("", url)
        start = int(options.get("offset", 0))
        end = int(options.get("end_offset", 0))
        response = self._send_request(httpx.URL(plain_url), {"Range": f"bytes={start}-{end - 1}"} if end else {})
        try:
            content = self._read_body(response, must_be_playlist=url == self.url)
        finally:
            response.close()
        if content.startswith(_PLAYLIST_SIGNATURE):
            return _rewrite_playlist(content, str(response.url))
        self.last_error = None
        if end and response.status_code != httpx.codes.PARTIAL_CONTENT:
            content = content[start:end]
        return _decrypt_segment(content, options) if is_encrypted else content

    def _send_request(self, url: httpx.URL, headers: Mapping[str, str]) -> httpx.Response:
        """Send a GET request. Credentials go only to the camera's host, in the scheme that its challenge names."""
        request = self._client.build_request("GET", url, headers=headers)
        response = self._client.send(request, stream=True, auth=self._auth_by_origin.get((url.scheme, url.netloc)))
        url = response.url
        is_challenge = response.status_code == httpx.codes.UNAUTHORIZED and url.host == httpx.URL(self.url).host
        if not (is_challenge and self._address.credentials) or (url.scheme, url.netloc) in self._auth_by_origin:
            return response
        response.close()
        user, _, password = map(unquote_to_bytes, self._address.credentials.partition(":"))
        auth_type = (
            httpx.DigestAuth if "digest " in response.headers.get("WWW-Authenticate", "").lower() else httpx.BasicAuth
        )
        self._auth_by_origin[url.scheme, url.netloc] = auth_type(user, password)
        return self._send_request(url, headers)

    def _read_body(self, response: httpx.Response, must_be_playlist: bool) -> bytes:
        if not response.is_success:
            is_denied = response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN)
            raise (AuthenticationError if is_denied else InputError)(f"Server returned {response.status_code}")
        deadline = time.monotonic() + self._timeout
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            if must_be_playlist and not _PLAYLIST_SIGNATURE.startswith(content[: len(_PLAYLIST_SIGNATURE)]):
                raise UnknownFormatError("the response is not an HLS playlist")
            if len(content) > MAX_RESOURCE_BYTES:
                raise InputError(f"an HLS segment exceeds the limit of {MAX_RESOURCE_BYTES >> 20} MB")
            if time.monotonic() > deadline:
                raise InputError(f"an HLS segment took longer than the timeout of {self._timeout:g} s")
        return bytes(content)


def _rewrite_playlist(content: bytes, base_url: str) -> bytes:
    """Remove audio and subtitle renditions, and make URIs absolute, since FFmpeg does not see redirects."""
    text = _UNUSED_RENDITION_PATTERN.sub("", content.decode(errors="replace"))
    return _URI_PATTERN.sub(lambda match: urljoin(base_url, match[0]), text).encode()


def _decrypt_segment(content: bytes, options: Mapping[str, str]) -> bytes:
    """Decrypt an AES-128 segment with FFmpeg's `crypto` protocol, given the `key` and `iv` in `options`."""
    url = f"crypto+data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    crypto_options = {"key": options["key"], "iv": options["iv"], "protocol_whitelist": "crypto,data"}
    with av.open(url, "r", "data", container_options=crypto_options) as container:
        return b"".join(bytes(packet) for packet in container.demux())
