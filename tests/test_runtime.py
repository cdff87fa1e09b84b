"""Backend parity, and how models are found, fetched and cached."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import forensictool
from forensictool import ModelError, files
from forensictool.analyses.context import JobContext
from forensictool.analyses.detect import detect_forgery
from forensictool.analyses.localize import compare_with_original
from forensictool.inference import hub, torch_backend
from forensictool.inference.backends import Network
from forensictool.inference.model_file import KINDS, HubFile, find_model
from forensictool.inference.onnx_backend import get_export_path
from forensictool.media.opening import open_clip
from forensictool.media.proxy import build_index_proxy
from forensictool.models.vithash import ViTHash, ViTHashConfig
from forensictool.retrieval.hashing import hash_original

NO_GPU = not torch.cuda.is_available()
CLIP_REVISION = "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"


@pytest.fixture(
    params=[
        "onnx",
        pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(NO_GPU, reason="no NVIDIA GPU")]),
    ]
)
def build_networks(request):
    """Builds a network of a kind on the backend under test, and on torch's CPU as the reference."""
    return lambda kind: [Network(find_model(kind), backend, 2) for backend in (request.param, "torch-cpu")]


def test_backends_agree_on_scores(build_networks, case_directory, original_path):
    scores = [
        [
            detect_forgery(JobContext(2), clip, detector, 4).score
            for clip in (case_directory / "suspect.mp4", original_path)
        ]
        for detector in build_networks("detector")
    ]

    assert scores[0] == pytest.approx(scores[1], abs=0.03)


def test_backends_agree_on_bits(build_networks, original_path):
    with open_clip(original_path) as clip:
        track = build_index_proxy(clip)

    actual, reference = (
        np.unpackbits(hash_original(track, hasher).bits, axis=1) for hasher in build_networks("hasher")
    )

    assert (actual == reference).mean(1).min() >= 0.97


def test_backends_agree_on_regions(build_networks, case_directory, original_path):
    with open_clip(case_directory / "suspect.mp4") as suspect:
        [actual], [reference] = (
            compare_with_original(JobContext(2), suspect, original_path, hasher, localizer).regions
            for hasher, localizer in zip(build_networks("hasher"), build_networks("localizer"), strict=True)
        )

    assert actual.box.compute_iou(reference.box) > 0.97


@pytest.mark.skipif(not NO_GPU, reason="there is a GPU")
def test_cuda_without_a_gpu_raises_an_error_with_the_remedy(original_path):
    with pytest.raises(ModelError, match="--device cpu"):
        forensictool.detect(original_path, device="cuda")


def test_shipped_weights_are_one_small_file_and_card_per_kind():
    paths = [find_model(kind).path for kind in KINDS]

    assert sorted(files.get_bundled_directory("weights").glob("*.safetensors")) == paths
    assert sum(path.stat().st_size for path in paths) < 30e6
    assert all(path.with_suffix(".md").is_file() for path in paths)


def test_model_with_missing_tensors_is_refused_with_their_count_and_a_name():
    path = find_model("hasher").path
    tensors = load_file(path)
    del tensors["frame_embedding"], tensors["head.0.weight"]
    with safe_open(path, "np") as file:
        save_file(tensors, "partial", file.metadata())

    with pytest.raises(ModelError, match="partial: missing tensors: 2, such as frame_embedding"):
        torch_backend.load_module(find_model("hasher", "partial"))


def test_untrained_corrupt_or_wrong_kind_of_model_is_refused():
    torch_backend.save_module(
        ViTHash(ViTHashConfig(depths=(1, 1, 1, 1))), "hasher", Path("new"), None, {}, {"steps": 0}
    )
    Path("junk").write_text("not a model")

    for file, cause in (
        ("new", "never trained"),
        ("junk", "not an ftool model"),
        ("detector", "not a hasher"),
    ):
        with pytest.raises(ModelError, match=cause):
            find_model("hasher", file)


def test_index_trace_and_localize_need_no_download(case_directory, monkeypatch, tmp_path):
    monkeypatch.setenv("FTOOL_MODELS", str(tmp_path / "models"))

    forensictool.index(case_directory / "originals")

    assert forensictool.localize(case_directory / "suspect.mp4").outcome == "altered"
    assert not (tmp_path / "models").exists()


def test_concurrent_processes_regenerate_a_corrupt_export_once(monkeypatch, tmp_path, case_directory):
    monkeypatch.setenv("FTOOL_CACHE", str(tmp_path))
    (path := get_export_path(find_model("hasher"))).parent.mkdir()
    path.write_bytes(b"corrupt" * 1000)
    command = sys.executable, "-m", "forensictool", "index", case_directory / "unrelated.mp4"

    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for _ in range(8)
    ]

    assert sum(b"Exporting" in process.communicate()[1] for process in processes) == 1
    assert ({process.returncode for process in processes}, forensictool.check_store()) == ({0}, 1)


def test_a_batch_is_halved_until_it_fits_in_memory():
    class MemoryLimitedModule(torch.nn.Module):
        def forward(self, batch):
            if len(batch) > 2:
                raise torch.OutOfMemoryError
            return 2 * batch

    assert torch_backend.TorchBackend(MemoryLimitedModule(), "cpu")(np.arange(7.0)).tolist() == list(
        range(0, 14, 2)
    )


@pytest.fixture
def mock_hub(monkeypatch, tmp_path):
    """An encoder, and the list of response bodies that its downloads will return."""
    Path("encoder").write_bytes(b"weights")
    responses = []

    def download_file(repo, file, local_dir, **_options):
        local_dir.mkdir(exist_ok=True)
        (local_dir / file).write_bytes(responses.pop())
        return local_dir / file

    monkeypatch.setenv("FTOOL_MODELS", str(tmp_path / "models"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    return HubFile("maker/encoder", "model.safetensors", files.compute_sha256(Path("encoder"))), responses


def test_encoder_is_downloaded_once_and_reused_from_a_copied_directory(mock_hub, monkeypatch):
    encoder, responses = mock_hub
    responses.append(b"weights")
    with ThreadPoolExecutor(8) as pool:
        [copied_path] = set(pool.map(lambda _: hub.fetch_file(encoder, Path("usb")), range(8)))
    monkeypatch.setenv("FTOOL_MODELS", "usb")

    assert hub.fetch_file(encoder) == copied_path


def test_a_failed_or_corrupt_download_is_not_kept(mock_hub):
    encoder, responses = mock_hub
    responses.append(b"tampered")

    for message in ("checksum", "ftool models fetch"):
        with pytest.raises(ModelError, match=message):
            hub.fetch_file(encoder)
    assert not hub.get_local_path(encoder).exists()


def test_every_hub_file_in_the_shipped_models_and_recipes_has_a_pinned_revision():
    recipes = "".join(path.read_text() for path in files.get_bundled_directory("train").rglob("*.toml"))
    checksums = {find_model("detector").pretrained.sha256, *re.findall(r'sha256 = "(\w+)"', recipes)}

    assert checksums == hub._PINNED_REVISIONS.keys()


@pytest.fixture
def hub_server():
    """The URL of a mock hub that serves a wrong file and offers Xet, and the requests that it received."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path, self.headers))
            self.send_response(200)
            for name, value in {
                "Content-Length": "7",
                "ETag": "1" * 64,
                "X-Repo-Commit": CLIP_REVISION,
                "X-Xet-Hash": "2" * 64,
                "X-Xet-Refresh-Route": f"{url}/xet-token",
            }.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url, requests
        server.shutdown()


def test_download_requests_the_pinned_revision_with_no_token_or_telemetry(hub_server, tmp_path):
    url, requests = hub_server
    (home := tmp_path / "home").mkdir()
    environment = {
        "HOME": str(home),
        "PYTHONPATH": str(Path(forensictool.__file__).parents[1]),
        "HF_ENDPOINT": url,
        "HF_TOKEN": "hf_dummy",
        "HF_HUB_ETAG_TIMEOUT": str(2**31),  # overflows the transport unless it is capped
    }
    script = "import huggingface_hub.constants, forensictool; forensictool.fetch_models('models')"

    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert "is not the pinned SHA-256" in process.stderr
    expected_path = (
        f"/timm/vit_base_patch16_clip_224.openai/resolve/{CLIP_REVISION}/open_clip_model.safetensors"
    )
    assert [(method, path) for method, path, _ in requests] == [
        ("HEAD", expected_path),
        ("GET", expected_path),
    ]
    for _, _, headers in requests:
        assert "Authorization" not in headers
        assert "torch" not in headers["User-Agent"]
    assert list(home.iterdir()) == []
