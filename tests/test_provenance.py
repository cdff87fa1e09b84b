"""Content Credentials, on files that the tests sign with their own certificate authorities."""

import shutil
import threading
import time
import wave
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import c2pa
import numpy as np
import pytest
from PIL import Image
from signing import CAPTURED, GENERATED, Authority, build_action
from synthetic_case import write_video

import forensictool
from forensictool import progress
from forensictool.analyses.context import JobContext
from forensictool.analyses.provenance import build_checker, describe_provenance, is_generated, provenance
from forensictool.credentials.reading import has_content_credentials
from forensictool.credentials.trust_lists import fetch_trust_list
from forensictool.errors import DataError, InputError, ModelError
from forensictool.records.provenance import Action


@pytest.fixture(autouse=True)
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FTOOL_MODELS", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Unsigned files, by suffix."""
    directory = tmp_path_factory.mktemp("unsigned")
    frames = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)
    Image.fromarray(frames[0]).save(directory / "source.jpg")
    for suffix in (".mp4", ".mkv"):
        write_video(directory / f"source{suffix}", frames)
    with wave.open(str(directory / "source.wav"), "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(frames.tobytes())
    return {path.suffix: path for path in directory.iterdir()}


@pytest.fixture
def authority(tmp_path):
    return Authority("Known", tmp_path)


@pytest.fixture
def unknown_authority(tmp_path):
    return Authority("Unknown", tmp_path)


@pytest.fixture
def server():
    """A loopback server that serves the bytes in `files` by URL path, and logs each path in `requests`."""
    state = SimpleNamespace(files={}, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(200 if self.path in state.files else 404)
            self.end_headers()
            self.wfile.write(state.files.get(self.path, b""))

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        state.url = f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        http_server.shutdown()


def check_file(path, *trust_lists):
    return build_checker(trust_lists).check_file(JobContext(1), Path(path))


def replace_bytes(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new, 1))


def change_content(path, source):
    """Invert one byte of the encoded samples that `path` shares with `source`."""
    data = source.read_bytes()
    samples = data[len(data) // 2 :][:16]
    replace_bytes(path, samples, bytes([samples[0] ^ 0xFF]) + samples[1:])


@pytest.mark.parametrize("suffix", [".mp4", ".jpg", ".wav"])
def test_a_trusted_declaration_is_reported_with_its_signer_whatever_the_file_name(sources, authority, suffix):
    path = authority.sign_file(sources[suffix], "signed.bin", GENERATED)

    result = check_file(path, authority.root_path)

    assert (result.outcome, result.reason_code, result.content_matches) == ("trusted", None, True)
    assert is_generated(result)
    assert (result.signer, result.generator) == ("Signer (Known)", "Test Editor 1.0")
    assert result.actions == (Action("c2pa.created", "trainedAlgorithmicMedia", "Dreamer 3", None),)
    assert [info.name for info in result.trust_lists] == ["Known.pem"]
    assert suffix == ".wav" or result.media.content_credentials


def test_an_unknown_signer_is_untrusted_and_its_declaration_is_no_finding(
    sources, authority, unknown_authority
):
    path = unknown_authority.sign_file(sources[".mp4"], "signed.mp4", GENERATED)

    result = check_file(path, authority.root_path)

    assert (result.outcome, result.reason_code, result.content_matches) == (
        "untrusted",
        "signer-unknown",
        True,
    )
    assert result.declares_generated
    assert not is_generated(result)
    assert check_file(path).reason_code == "no-trust-list"


def test_an_expired_signer_is_untrusted_until_the_file_changes(sources, authority):
    path = authority.sign_file(sources[".mp4"], "signed.mp4", GENERATED, lifetime=timedelta(seconds=3))
    time.sleep(4)  # the library refuses to sign with an expired certificate

    result = check_file(path, authority.root_path)
    replace_bytes(path, b"Test Editor", b"Best Editor")

    assert (result.outcome, result.reason_code, result.content_matches) == (
        "untrusted",
        "signer-expired",
        True,
    )
    assert check_file(path, authority.root_path).outcome == "invalid"


@pytest.mark.parametrize("suffix", [".mp4", ".jpg", ".wav"])
@pytest.mark.parametrize("is_signer_known", [True, False])
def test_changed_content_is_invalid(sources, authority, suffix, is_signer_known):
    path = authority.sign_file(sources[suffix], f"signed{suffix}", GENERATED)
    change_content(path, sources[suffix])

    result = check_file(path, *[authority.root_path] * is_signer_known)

    assert (result.outcome, result.reason_code, result.content_matches) == (
        "invalid",
        "content-changed",
        False,
    )
    assert not is_generated(result)


@pytest.mark.parametrize(("old", "new"), [(b"Dreamer", b"Cameras"), (b"Test Editor", b"Best Editor")])
def test_a_changed_assertion_or_claim_is_invalid(sources, authority, old, new):
    path = authority.sign_file(sources[".mp4"], "signed.mp4", GENERATED)
    replace_bytes(path, old, new)

    result = check_file(path, authority.root_path)

    assert (result.outcome, result.reason_code, result.content_matches) == (
        "invalid",
        "manifest-changed",
        None,
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".jpg"])
def test_an_unsigned_file_is_absent_and_the_wording_draws_no_conclusion(sources, suffix):
    result = check_file(sources[suffix])

    assert (result.outcome, result.declares_generated, result.signer) == ("absent", False, None)
    assert not result.media.content_credentials
    assert "That means nothing" in describe_provenance(result)


def test_trailing_bytes_invalidate_only_a_signed_file(sources, authority):
    signed = authority.sign_file(sources[".mp4"], "signed.mp4", CAPTURED)
    unsigned = Path(shutil.copy(sources[".mp4"], "unsigned.mp4"))
    for path in (signed, unsigned):
        path.write_bytes(path.read_bytes() + b"a phone's trailer" * 8)

    assert [check_file(path).outcome for path in (signed, unsigned)] == ["invalid", "absent"]
    assert [has_content_credentials(path) for path in (signed, unsigned)] == [True, False]


def test_a_file_that_is_not_media_is_an_error_and_never_absent():
    Path("notes.mp4").write_text("not a video\n" * 20)

    with pytest.raises(InputError, match="not a video or image"):
        check_file("notes.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".jpg", ".mkv"])
def test_a_sidecar_is_validated_against_the_file(sources, authority, suffix):
    path = authority.sign_file(sources[suffix], f"clip{suffix}", GENERATED, as_sidecar=True)

    result = check_file(path, authority.root_path)
    Path("clip.c2pa").rename(f"clip{suffix}.c2pa")
    change_content(path, sources[suffix])

    assert (result.outcome, result.sidecar.path) == ("trusted", Path("clip.c2pa"))
    assert check_file(path, authority.root_path).reason_code == "content-changed"


@pytest.mark.parametrize("content", [b"", b"not a manifest"])
def test_a_corrupt_sidecar_is_invalid_unless_a_manifest_is_embedded(sources, authority, content):
    Path("clip.c2pa").write_bytes(content)

    assert check_file(shutil.copy(sources[".mp4"], "clip.mp4")).reason_code == "manifest-corrupt"
    assert check_file(authority.sign_file(sources[".mp4"], "clip.mp4", CAPTURED)).content_matches


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([CAPTURED], (False, False)),
        ([build_action("created", "algorithmicMedia")], (False, False)),
        ([CAPTURED, build_action("edited", description="trainedAlgorithmicMedia")], (False, False)),
        ([CAPTURED, build_action("dubbed", "trainedAlgorithmicMedia")], (False, True)),
        ([build_action("created", "compositeWithTrainedAlgorithmicMedia")], (False, True)),
        ([GENERATED, build_action("edited", "compositeWithTrainedAlgorithmicMedia")], (True, False)),
    ],
)
def test_only_a_generative_origin_is_declared_generated(sources, authority, actions, expected):
    result = check_file(authority.sign_file(sources[".mp4"], "clip.mp4", *actions), authority.root_path)

    assert result.outcome == "trusted"
    assert (result.declares_generated, result.declares_partly_generated) == expected


@pytest.mark.parametrize(
    ("relationship", "expected"),
    [("parentOf", (True, False)), ("componentOf", (False, True)), ("inputTo", (False, False))],
)
def test_an_ingredient_passes_on_its_declaration_by_its_relationship(
    sources, authority, relationship, expected
):
    ingredient = authority.sign_file(sources[".mp4"], "first.mp4", GENERATED)
    actions = [] if relationship == "parentOf" else [CAPTURED]
    path = authority.sign_file(
        sources[".mp4"], "clip.mp4", *actions, ingredients=[(relationship, ingredient)]
    )

    result = check_file(path, authority.root_path)

    assert result.outcome == "trusted"
    assert (result.declares_generated, result.declares_partly_generated) == expected
    assert [(item.title, item.trusted) for item in result.ingredients] == [("first.mp4", True)]


@pytest.mark.parametrize("fault", ["unknown signer", "changed content"])
def test_a_trusted_editor_does_not_vouch_for_its_ingredient(sources, authority, unknown_authority, fault):
    first_signer = unknown_authority if fault == "unknown signer" else authority
    ingredient = first_signer.sign_file(sources[".mp4"], "first.mp4", GENERATED)
    if fault == "changed content":
        change_content(ingredient, sources[".mp4"])
    path = authority.sign_file(sources[".mp4"], "clip.mp4", ingredients=[("parentOf", ingredient)])

    result = check_file(path, authority.root_path)

    assert (result.outcome, result.declares_generated) == ("trusted", False)
    assert not result.ingredients[0].trusted
    assert bool(result.ingredients[0].failures) == (fault == "changed content")
    assert "An ingredient declares generative AI" in result.warnings[0]


def test_no_remote_manifest_or_revocation_status_is_requested(sources, authority, server):
    remote = authority.sign_file(
        sources[".mp4"], "remote.mp4", GENERATED, remote_url=f"{server.url}/manifest"
    )
    embedded = authority.sign_file(sources[".mp4"], "embedded.mp4", GENERATED, ocsp_url=server.url)

    results = provenance([remote, embedded], trust_list=authority.root_path, jobs=1)

    assert [result.outcome for result in results] == ["remote", "trusted"]
    assert results[0].remote_url == f"{server.url}/manifest"
    assert server.requests == []

    # The control: under other settings, the library requests both.
    anchors = [{"trust_kind": "manifest", "trust_anchors": authority.root_path.read_text()}]
    context = c2pa.Context.from_dict({"verify": {"ocsp_fetch": True}, "trust": {"anchors": anchors}})
    for path in (remote, embedded):
        with suppress(c2pa.C2paError):
            c2pa.Reader(path, context=context).close()
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, "trusted"), ({"status": "untrusted"}, "untrusted"), ({"name": "C2PA TSA Trust List"}, "untrusted")],
)
def test_a_json_list_trusts_only_its_current_signer_authorities(sources, authority, fields, expected):
    Path("list.json").write_bytes(authority.build_json_list(**fields))

    assert (
        check_file(authority.sign_file(sources[".jpg"], "a.jpg", CAPTURED), "list.json").outcome == expected
    )


@pytest.mark.parametrize("content", [None, b"", b"[]", b'{"LoTE": {}}', b"-----BEGIN CERTIFICATE-----\nxx"])
def test_a_bad_trust_list_is_an_error_that_names_it(content):
    if content is not None:
        Path("list.pem").write_bytes(content)

    with pytest.raises(DataError, match=r"list\.pem"):
        provenance("clip.mp4", trust_list="list.pem")


def test_the_newest_download_is_the_default_and_survives_a_failed_one(
    sources, authority, unknown_authority, server, model_directory, monkeypatch
):
    monkeypatch.setenv("FTOOL_TRUST_LIST_URL", server.url)
    path = authority.sign_file(sources[".jpg"], "signed.jpg", CAPTURED)
    downloads = []
    for content in (unknown_authority.build_json_list(), authority.build_json_list(issued="2026-02-01")):
        server.files["/C2PA-TRUST-LIST.json"] = content
        downloads.append(fetch_trust_list("manifest", model_directory))
    server.files["/C2PA-TRUST-LIST.json"] = b"<html>Sign in to this network</html>"

    for role in ("manifest", "tsa"):
        with pytest.raises(ModelError, match=f"{server.url}/C2PA-.*could not be downloaded"):
            fetch_trust_list(role, model_directory)

    result = check_file(path)
    assert (result.outcome, [info.path for info in result.trust_lists]) == ("trusted", downloads[1:])
    assert sorted(downloads[0].parent.iterdir()) == downloads
    assert check_file(path, unknown_authority.root_path).outcome == "untrusted"


def test_a_list_past_its_update_date_gets_a_notice(authority):
    Path("list.json").write_bytes(authority.build_json_list(due="2026-04-01"))
    notices = []

    with progress.attach_listener(SimpleNamespace(show_notice=notices.append)):
        build_checker("list.json")

    assert "due for an update on 2026-04-01" in notices[0]


def test_the_command_writes_a_report_that_verifies_after_its_files_move(sources, authority, run_ftool):
    Path("case").mkdir()
    action = GENERATED | {"description": "<script>alert(1)</script>"}
    authority.sign_file(sources[".mp4"], "case/clip.mp4", action, as_sidecar=True)
    shutil.copy(authority.root_path, "case/roots.pem")

    process = run_ftool(
        *("provenance", "case/clip.mp4", "missing.mp4", "--trust-list", "case/roots.pem", "--jobs", 1),
        *("--json", "--report", "report", "--fail-on", "trusted"),
    )
    Path("case").rename("moved")
    Path("moved/clip.c2pa").rename("moved/renamed.c2pa")
    verification = forensictool.verify("report", inputs="moved", jobs=1)

    assert process.returncode == 3, process.stderr
    assert [(record["outcome"], record["declares_generated"]) for record in process.records] == [
        ("trusted", True),
        (None, None),
    ]
    page = Path("report/report.html").read_text()
    assert "declare that it was generated by AI" in page
    assert "&lt;script&gt;alert(1)" in page
    assert verification.findings.holds, verification
