"""The sign-in page. It is self-contained, since every other resource needs a session."""

import base64
import hashlib

from fastapi.responses import HTMLResponse

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
form { display: grid; gap: .75rem; max-width: 22rem; margin: 18vh auto; padding: 0 1rem }
input, button { font: inherit; padding: .6rem; min-width: 0 }
h1, p { margin: 0 }
"""
_SCRIPT = """
const input = document.querySelector("input");
async function signIn(token) {
  const request = { method: "POST", headers: { Authorization: `Bearer ${token.trim()}` } };
  const response = await Promise.resolve().then(() => fetch("api/session", request)).catch(() => null);
  if (response?.ok) location.reload();
  else document.querySelector("[role=alert]").textContent = "The token was not accepted.";
}
function signInFromLink() {
  const match = location.hash.match(/^#token=(.+)/);
  if (!match) return;
  history.replaceState(null, "", location.pathname + location.search);
  signIn(decodeURIComponent(match[1]));
}
document.querySelector("form").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(input.value);
});
addEventListener("hashchange", signInFromLink);
signInFromLink();
"""
_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Sign in to vadscore</title>
<style>{_STYLE}</style>
<form>
<h1>vadscore</h1>
<label for="token">Token</label>
<input id="token" type="password" autocomplete="current-password" required autofocus>
<button>Sign in</button>
<p role="alert"></p>
<p><small>It is in <code>$VADSCORE_TOKEN</code> or <code>~/.config/vadscore/token</code> on the server.</small></p>
</form>
<script>{_SCRIPT}</script>
"""


def build_sign_in_response() -> HTMLResponse:
    policy = (
        f"default-src 'none'; script-src {_hash_source(_SCRIPT)}; style-src {_hash_source(_STYLE)}; "
        "connect-src 'self'; img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(_PAGE, 401, {"Content-Security-Policy": policy, "WWW-Authenticate": "Bearer"})


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
