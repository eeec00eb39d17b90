"""The real hub client, against a hub on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers import run
from uniflow_core.models.weights import DEFAULT_WEIGHTS


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        is_there = self.path == "/lab/flow/resolve/main/best/model.safetensors"
        self.send_response(200 if is_there else 404)
        if not is_there:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("ETag", '"weights"')
        self.send_header("Content-Length", str(DEFAULT_WEIGHTS.stat().st_size * is_there))
        self.end_headers()
        return is_there

    def do_GET(self):
        if self.do_HEAD():
            self.wfile.write(DEFAULT_WEIGHTS.read_bytes())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server
        server.shutdown()


def test_a_hub_file_is_downloaded_and_then_works_offline(hub, monkeypatch):
    for is_offline in "01":
        monkeypatch.setenv("HF_HUB_OFFLINE", is_offline)
        result = run("info", "hf://lab/flow/best/model.safetensors")
        assert result.stdout.split()[:2] == ["architecture", "lite"], result.stderr


@pytest.mark.parametrize(("name", "cause"), [("lab/flow/other.ckpt", "404"), ("lab/flow.ckpt", "names no file")])
def test_a_wrong_hub_name_gives_one_line(hub, name, cause):
    result = run("info", f"hf://{name}")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, cause in line) == (1, True)
