"""Every command runs without the network, and writes only to its output and cache directories.

Each runs under strace with a clean environment and an empty HOME, in a network namespace that has only
loopback. Nothing can leave that namespace, so a failing run sends nothing either.
"""

import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
import pytest
import typer
from synthetic_case import write_video

import forensictool
from forensictool.cli import build_app
from forensictool.inference import hub
from forensictool.inference.model_file import find_model

# Mounting over /run hides the sockets of nscd and systemd-resolved, which would resolve names from outside.
ISOLATE = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'mount -t tmpfs none /run && ip link set lo up && exec "$@"', "sh"),
]
SYSTEM_CALLS = (
    "connect,sendto,sendmsg,sendmmsg,?open,openat,?creat,?mkdir,mkdirat,"
    "?rename,?renameat,renameat2,?link,linkat,?symlink,symlinkat"
)
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
FTOOL = [sys.executable, "-m", "forensictool"]

TINY_DETECTOR_RECIPE = """
kind = "detector"
pairs_per_step = 2
faces_per_video = 2
network = {encoder = "test_vit", image_size = 32, branch_width = 8, mask_widths = [4]}
schedule = {steps = 1, learning_rate = 1e-3}
"""
# Runs its arguments with `--ray ADDRESS`. The dashboard is left out: it belongs to the operator's head
# node, and queries cloud metadata hosts.
CLUSTER_SCRIPT = """
import subprocess, sys
from ray._private.node import Node
from ray.cluster_utils import Cluster

Node.start_api_server = lambda *arguments, **options: None
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "object_store_memory": 100 * 2**20})
sys.exit(subprocess.run([*sys.argv[1:], "--ray", cluster.address]).returncode)
"""

# Commands in one scenario run in order, in the same directory.
SCENARIOS = {
    "analysis": [
        "index original.mp4 --store out/store",
        "detect suspect.mp4 --frames 1",
        "trace suspect.mp4 --store out/store",
        "localize suspect.mp4 original.mp4 --masks out/masks --video out/comparison.mp4",
        "examine suspect.mp4 --store out/store --report out/report",
        "verify out/report",
        "provenance suspect.mp4",
        "frames suspect.mp4 --out out/frames",
        "cluster suspect.mp4 original.mp4",
    ],
    "store": [
        "index original.mp4 --store out/first",
        "store merge out/first --store out/second",
        "store list --store out/second",
        "store check --store out/second",
        "store relocate . moved --store out/second",
        "store remove original.mp4 --store out/first",
    ],
    "models": ["models list", "models fetch"],
    "training": ["train detector labels.csv --recipe tiny.toml --out out/models"],
    "evaluation": ["evaluate localize labels.csv --split train --copies 0"],
}


class Sandbox:
    """A working directory `root`, where commands may write to `out/` and `cache/`, and briefly to `tmp/`."""

    def __init__(self, root: Path, model_directory: Path) -> None:
        self.root = root
        for name in ("home", "tmp", "out", "cache"):
            (root / name).mkdir()
        self.writable_directories = [root / "out", root / "cache", root / "tmp", Path("/dev"), Path("/proc")]
        self.environment = {
            "PATH": SEARCH_PATH,
            "PYTHONPATH": str(Path(forensictool.__file__).parents[1]),
            "HOME": str(root / "home"),
            "TMPDIR": str(root / "tmp"),
            "FTOOL_CACHE": str(root / "cache"),
            "FTOOL_MODELS": str(model_directory),
            "FTOOL_TRUST_LIST_URL": (root / "no-mirror").as_uri(),  # `models fetch` would go to GitHub
            "OMP_NUM_THREADS": "1",
        }

    def share_export_cache(self) -> None:
        """Use the ONNX exports of the other tests, because each takes up to a minute to make."""
        exports = Path(os.environ.get("FTOOL_CACHE") or platformdirs.user_cache_path("ftool")) / "onnx"
        exports.mkdir(parents=True, exist_ok=True)
        (self.root / "cache" / "onnx").symlink_to(exports)
        self.writable_directories.append(exports.resolve())

    def find_violations(self, command: list[str], allow_loopback: bool = False) -> list[str]:
        """Run `command`, which must succeed, and return its forbidden system calls and leftover files."""
        with TemporaryDirectory() as log_directory:
            strace = ["strace", "-ff", "-qq", "-y", "--seccomp-bpf", f"--trace={SYSTEM_CALLS}"]
            # With --daemonize the command is PID 1, so its exit ends every process that it left running.
            process = subprocess.run(
                [*ISOLATE, *strace, "--daemonize", "-o", f"{log_directory}/log", *command],
                cwd=self.root,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert process.returncode == 0, (command, process.stdout, process.stderr)
            calls = [line for log in Path(log_directory).iterdir() for line in log.read_text().splitlines()]
        assert calls, "strace recorded nothing"
        violations = [call for call in calls if is_network_access(call, allow_loopback)]
        violations += [
            f"wrote {path}" for path in parse_written_paths(calls, self.root) if not self.is_writable(path)
        ]
        violations += [f"left {path}" for name in ("home", "tmp") for path in (self.root / name).iterdir()]
        return sorted(set(violations))

    def is_writable(self, path: Path) -> bool:
        return "__pycache__" in path.parts or any(map(path.is_relative_to, self.writable_directories))


def is_network_access(call: str, allow_loopback: bool) -> bool:
    """Whether a line of strace output names an IP address. A DNS query counts even on loopback."""
    if "sa_family=AF_INET" not in call:
        return False
    is_loopback = re.search(r'"(::1|(::ffff:)?127\.[\d.]+)"', call) and "htons(53)" not in call
    return not (allow_loopback and is_loopback)


def parse_written_paths(calls: list[str], working_directory: Path) -> Iterator[Path]:
    """Yield the paths that lines of strace output created or opened for writing."""
    for call in calls:
        if call.startswith(("open", "creat")):
            is_write = call.startswith("creat") or re.search("O_WRONLY|O_RDWR|O_CREAT", call)
            if is_write and (opened := re.search(r"= \d+<(/.*)>", call)):
                yield Path(opened[1])
        elif call.startswith(("mkdir", "rename", "link", "symlink")) and call.endswith("= 0"):
            directory, name = re.findall(r'(?:<([^>]*)>, )?"([^"]*)"', call)[-1]
            yield Path(os.path.normpath(Path(directory or working_directory, name)))


@pytest.fixture(scope="module")
def model_directory():
    """The directory of the encoders, which are downloaded before any command is isolated."""
    is_supported = all(shutil.which(program, path=SEARCH_PATH) for program in ("unshare", "ip", "strace"))
    if not is_supported or subprocess.run([*ISOLATE, "true"], env={"PATH": SEARCH_PATH}).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs strace, iproute2 and Linux namespaces")
    hub.fetch_file(find_model("generated").pretrained)
    return hub.fetch_file(find_model("detector").pretrained).parent.absolute()


@pytest.fixture
def sandbox(model_directory, tmp_path, original_frames):
    root = tmp_path.resolve()
    write_video(root / "original.mp4", original_frames[:50, ::2, ::2])
    write_video(root / "suspect.mp4", original_frames[5:45, ::2, ::2], crf=24)
    write_video(root / "validation.mp4", original_frames[50:75, ::2, ::2])
    (root / "moved").mkdir()
    shutil.copy(root / "original.mp4", root / "moved")
    (root / "labels.csv").write_text("path,label,split\noriginal.mp4,real,train\nvalidation.mp4,real,val\n")
    (root / "tiny.toml").write_text(TINY_DETECTOR_RECIPE)
    return Sandbox(root, model_directory)


def test_every_command_has_a_scenario():
    names = set()
    for name, command in typer.main.get_command(build_app()).commands.items():
        names |= {f"{name} {subcommand}" for subcommand in getattr(command, "commands", ())} or {name}
    lines = [line for scenario in SCENARIOS.values() for line in scenario]

    assert {name for name in names if not any(f"{line} ".startswith(f"{name} ") for line in lines)} == set()


def test_sandbox_reports_a_connection_and_a_stray_file(sandbox):
    script = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).close()
open("stray", "w").close()
"""

    connection, write = sandbox.find_violations([sys.executable, "-c", script])

    assert connection.startswith("connect(")
    assert write == f"wrote {sandbox.root / 'stray'}"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_commands_stay_offline_and_write_only_to_their_directories(sandbox, scenario, run_ffmpeg):
    sandbox.share_export_cache()

    for line in SCENARIOS[scenario]:
        assert sandbox.find_violations([*FTOOL, *shlex.split(line)]) == [], line


def test_cold_onnx_export_stays_offline(sandbox):
    violations = sandbox.find_violations([*FTOOL, "index", "original.mp4", "--store", "out/store"])

    assert violations == []
    assert len(list((sandbox.root / "cache" / "onnx").glob("hasher-*.onnx"))) == 1


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_ray_driver_and_tasks_connect_only_to_the_cluster(sandbox):
    sandbox.share_export_cache()
    sandbox.writable_directories.append(Path("/run/ray"))
    sandbox.environment |= {
        "RAY_TMPDIR": "/run",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the cluster on the loopback address
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # the head node would otherwise write one to HOME
    }
    command = [sys.executable, "-c", CLUSTER_SCRIPT, *FTOOL, "index", "original.mp4", "--store", "out/store"]

    assert sandbox.find_violations(command, allow_loopback=True) == []


def test_ray_local_is_refused_before_a_head_node_starts(sandbox):
    expect_refusal = ["sh", "-c", '"$@" 2>&1 | grep -q "does not start a cluster"', "sh"]

    assert sandbox.find_violations([*expect_refusal, *FTOOL, "detect", "suspect.mp4", "--ray", "local"]) == []
