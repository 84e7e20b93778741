from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vadscore import InputError, NotFoundError, UsageError
from vadscore.engine.live.camera_list import MAX_FILE_BYTES, parse_cameras, read_cameras_file


@given(st.text("ab1:/@#?&=+ é[]\\'\"%;", max_size=8))
def test_parse_cameras_any_password_is_preserved_or_rejected_and_never_shown(characters):
    password = f"s3{characters.replace('%', '%-')}cr3t"
    try:
        [(name, address)] = parse_cameras([f"rtsp://admin:{password}@cam.test:554/live?token=cr3t"]).items()
    except UsageError as error:
        assert "two ways" in str(error) and "cr3t" not in str(error) and "@" in characters
        return
    url = urlsplit(address.reveal_url())
    assert (url.hostname, url.path, url.query, unquote(url.password)) == ("cam.test", "/live", "token=cr3t", password)
    assert (name, str(address)) == ("cam.test:554", "rtsp://cam.test:554")
    assert "cr3t" not in repr(address)


def test_parse_cameras_unnamed_urls_are_named_after_their_hosts():
    urls = ["front door = RTSP://a.test/1?x=http://y", "http://b.test/1", "http://b.test/2", "rtsp://[::1]:8554"]
    addresses = parse_cameras(urls)
    assert list(addresses) == ["front door", "b.test-1", "b.test-2", "[::1]:8554"]
    assert addresses["front door"].reveal_url() == "rtsp://a.test/1?x=http://y"
    assert parse_cameras("a=rtsp://u:p%40@a.test")["a"].reveal_url() == "rtsp://u:p%40@a.test"


@pytest.mark.parametrize(
    ("urls", "message"),
    [
        ([], "from 1 to 1000"),
        (["admin:cr3t@cam.test/live"], "must begin with"),
        (["admin:cr3t@cam.test/?next=http://a.test"], "must begin with"),
        (["rtsp://admin:cr3t"], "no valid host"),
        (["rtsp://cam.test:99999/cr3t"], "no valid host"),
        (["http://admin:cr3t@cam.test/?mail=me@other.test"], "two ways"),
        (["http://cam.test/cr3t\r\nHost: x"], "control character"),
        (["a=http://cam.test/cr3t", "a=http://cam.test"], "two cameras are named 'a'"),
    ],
)
def test_parse_cameras_invalid_url_raises_without_quoting_it(urls, message):
    with pytest.raises(UsageError, match=message) as error_info:
        parse_cameras(urls)
    assert "cr3t" not in str(error_info.value)


@pytest.mark.parametrize(
    ("line", "expected_url"),
    [
        ("a=rtsp://a.test  # the door", "rtsp://a.test"),
        ("a #2=rtsp://u:p@a.test/live\t#ask bob@b.test # or http://c.test", "rtsp://u:p@a.test/live"),
        ("rtsp://u:p #1@a.test/live # the door", "rtsp://u:p%20%231@a.test/live"),
        ("http://a.test/live#2", "http://a.test/live#2"),
    ],
)
def test_read_cameras_file_trailing_comment_is_stripped(tmp_path, line, expected_url):
    (tmp_path / "cameras.txt").write_text(line)
    addresses = parse_cameras(read_cameras_file(tmp_path / "cameras.txt"))
    assert [address.reveal_url() for address in addresses.values()] == [expected_url]


def test_read_cameras_file_bom_and_crlf_are_accepted(tmp_path):
    (tmp_path / "cameras.txt").write_bytes("\ufeff# ours\r\n\r\n  tür=rtsp://a.test  \r\n".encode())
    assert list(parse_cameras(read_cameras_file(tmp_path / "cameras.txt"))) == ["tür"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n" * (MAX_FILE_BYTES + 1), "exceeds the limit of 4 MB"),
        (b"#\nrtsp://a.test/" + b"s3cr3t" * 1000, "line 2 has 6,014 characters"),
        (b"rtsp://a.test\n" * 1001, "lists 1,001 cameras"),
        ("rtsp://a.test".encode("utf-16"), "not UTF-8"),
    ],
    ids=["size", "line length", "camera count", "encoding"],
)
def test_read_cameras_file_unusable_content_raises_input_error(tmp_path, content, message):
    (tmp_path / "cameras.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"cameras.txt.*{message}"):
        read_cameras_file(tmp_path / "cameras.txt")


def test_read_cameras_file_endless_or_missing_file_raises(tmp_path):
    with pytest.raises(InputError, match="exceeds the limit"):
        read_cameras_file(Path("/dev/zero"))
    with pytest.raises(NotFoundError, match=r"missing\.txt does not exist"):
        read_cameras_file(tmp_path / "missing.txt")
