import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.routing import iter_route_contexts

from tests.server.helpers import TOKEN, run_server
from vadscore import UsageError
from vadscore.server import auth, guard


def list_requests(api):
    """Return the method and a path of every route, with the ID of a real event."""
    event_id = api.get("/api/events").json()[0]["id"]
    routes = iter_route_contexts(api.server.app.routes)
    return [(method, re.sub(r"\{.*?\}", event_id, route.path)) for route in routes for method in route.methods]


@pytest.mark.parametrize("credentials", ["none", "wrong token", "forged cookie", "token in query", "link to another"])
def test_every_route_except_health_refuses_a_request_without_credentials(api, anonymous, credentials):
    cookie_name = api.server.service.credentials.cookie_name
    headers = {
        "wrong token": {"Authorization": f"Bearer {TOKEN}x"},
        "forged cookie": {"Cookie": f"{cookie_name}=9999999999.{'0' * 64}"},
    }.get(credentials)
    other_query = api.server.service.credentials.sign_path("/api/events/other/picture").partition("?")[2]
    query = {"token in query": f"token={TOKEN}", "link to another": other_query}.get(credentials, "")
    requests = [*list_requests(api), ("GET", "/unknown")]
    assert len(requests) > 15
    for method, path in requests:
        response = anonymous.request(method, f"{path}?{query}", headers=headers)
        assert response.status_code == (200 if path == "/health" else 401), (method, path)
        assert "gate" not in response.text and "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


def test_session_cookie_is_http_only_expires_and_cannot_renew_itself(anonymous, monkeypatch):
    response = anonymous.post("/api/session", headers={"Authorization": f"Bearer {TOKEN}"})
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert anonymous.get("/api/cameras").status_code == 200
    assert anonymous.post("/api/session").status_code == 401
    assert anonymous.delete("/api/session").status_code == 204 and anonymous.get("/api/cameras").status_code == 401
    monkeypatch.setattr(auth, "SESSION_LIFETIME_S", -1)
    anonymous.post("/api/session", headers={"Authorization": f"Bearer {TOKEN}"})
    assert anonymous.cookies and anonymous.get("/api/cameras").status_code == 401


def test_signed_link_opens_only_its_own_path_until_it_expires(api, anonymous, monkeypatch):
    credentials = api.server.service.credentials
    event_path = f"/api/events/{api.get('/api/events').json()[0]['id']}"
    link = credentials.sign_path(f"{event_path}/picture")
    assert anonymous.get(link).headers["Content-Type"] == "image/jpeg"
    assert anonymous.put(link).status_code == 401
    for altered in (
        link.replace("/picture", "/clip"),
        link.replace("/picture", ""),
        link.replace("expires=", "expires=1"),
    ):
        assert anonymous.get(altered).status_code == 401
    assert anonymous.get(credentials.sign_path("/api/cameras")).status_code == 401
    monkeypatch.setattr(auth, "LINK_LIFETIME_S", -1)
    assert anonymous.get(credentials.sign_path(f"{event_path}/picture")).status_code == 401


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:8420"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "rebound.test"}, 400),
        ({"Host": "127.0.0.1.rebound.test"}, 400),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_guard_foreign_host_or_origin_is_refused_despite_the_token(api, headers, expected_status):
    assert api.get("/api/cameras", headers=headers).status_code == expected_status


def test_guard_parallel_wrong_tokens_are_delayed_in_turn(anonymous, monkeypatch):
    monkeypatch.setattr(guard, "WRONG_TOKEN_DELAY_S", 0.05)
    start_time = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda _: anonymous.get("/metrics", headers={"Authorization": "Bearer x"}), range(6)))
    assert {response.status_code for response in responses} == {401} and time.monotonic() - start_time >= 0.3


def test_public_url_sets_the_prefix_the_host_and_a_secure_cookie(recorded_run, tiny_siglip):
    with run_server(recorded_run, tiny_siglip, public_url="https://nvr.test/cams/") as client:
        headers = {"Host": "nvr.test", "Origin": "https://nvr.test"}
        for path in "/cams/api/cameras", "/api/cameras":
            assert list(client.get(path, headers=headers).json()) == ["gate", "yard"]
        assert client.get("/cams").headers["Location"] == "/cams/"
        cookie = client.post("/cams/api/session", headers=headers).headers["Set-Cookie"]
        assert "Path=/cams/" in cookie and "Secure" in cookie
        assert client.get("/cams/openapi.json").json()["servers"] == [{"url": "/cams"}]


def test_load_token_creates_a_private_file_unless_the_variable_is_set(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("VADSCORE_TOKEN", raising=False)
    token = auth.load_token()
    assert len(token) > 40 and auth.load_token() == token
    assert stat.S_IMODE((tmp_path / "vadscore" / "token").stat().st_mode) == 0o600
    monkeypatch.setenv("VADSCORE_TOKEN", TOKEN)
    assert auth.load_token() == TOKEN
    monkeypatch.setenv("VADSCORE_TOKEN", "short")
    with pytest.raises(UsageError, match="at least 8"):
        auth.load_token()
