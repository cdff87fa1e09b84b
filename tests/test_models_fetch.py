"""`ftool models fetch`, with a loopback server in place of GitHub."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from signing import Authority
from typer.testing import CliRunner

from forensictool.cli import build_app
from forensictool.inference import hub, whisper


def test_a_failed_trust_list_is_reported_and_the_other_downloads_are_kept(tmp_path, monkeypatch):
    Path("C2PA-TSA-TRUST-LIST.json").write_bytes(
        Authority("Known", tmp_path).build_json_list("C2PA TSA Trust List")
    )
    monkeypatch.setattr(hub, "fetch_file", hub.get_local_path)
    monkeypatch.setattr(whisper, "fetch_model", whisper.get_local_directory)

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FTOOL_TRUST_LIST_URL", f"http://127.0.0.1:{server.server_port}")
        result = CliRunner().invoke(build_app(), ["models", "fetch", "--to", "usb", "--quiet"])
        server.shutdown()

    encoder_path, *_, list_path = map(Path, result.stdout.splitlines())
    assert result.exit_code == 0
    assert encoder_path.suffix == ".safetensors"
    assert list(Path("usb/trust-lists").iterdir()) == [list_path]
    assert "C2PA-TRUST-LIST.json: the trust list could not be downloaded (HTTP Error 404" in result.stderr
