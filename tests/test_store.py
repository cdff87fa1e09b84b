import json
import os
import shutil
import stat
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from store_helpers import inject_failure
from synthetic_case import write_video

import forensictool
from forensictool import StoreError
from forensictool.analyses import index as indexing
from forensictool.execution.worker_pool import WorkerPool
from forensictool.retrieval.store import compaction


def index_and_get_actions(*paths, **options):
    return [result.action for result in forensictool.index(paths, jobs=1, **options)]


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory, original_frames):
    directory = tmp_path_factory.mktemp("videos")
    for index in range(24):
        write_video(directory / f"{index:02}.mp4", original_frames[index : index + 8, ::2, ::2])
    return directory


def start_index_process(*paths):
    return subprocess.Popen(
        [sys.executable, "-m", "forensictool", "index", *paths, "--json"], stdout=subprocess.PIPE
    )


def test_compaction_stops_at_the_maximum_shard_size(video_directory, monkeypatch):
    first, *others = sorted(video_directory.iterdir())[:8]
    index_and_get_actions(first)
    [size] = (shard.stat().st_size for shard in Path("ftool-index").glob("*.h5"))
    monkeypatch.setattr(compaction, "MAX_SHARD_BYTES", 2.5 * size)

    index_and_get_actions(*others)

    assert len(list(Path("ftool-index").glob("*.h5"))) == 1 + 8 - 3
    assert len(forensictool.list_store()) == 8


def test_index_detects_unchanged_duplicate_changed_and_moved_files(case_directory, original_path):
    shutil.copy(original_path, "a.mp4")
    assert index_and_get_actions("a.mp4") == ["added"]
    assert index_and_get_actions("a.mp4") == index_and_get_actions("a.mp4", rehash=True) == ["unchanged"]
    assert index_and_get_actions(shutil.copy(original_path, "b.mp4")) == ["duplicate"]
    assert index_and_get_actions(shutil.copy(case_directory / "unrelated.mp4", "b.mp4")) == ["updated"]
    assert index_and_get_actions(Path("a.mp4").rename("c.mp4")) == ["updated"]

    assert forensictool.trace(case_directory / "suspect.mp4")[0].matches[0].original.name == "c.mp4"
    assert len(forensictool.list_store()) == 2


def test_tracing_needs_neither_the_originals_nor_a_writable_store(case_directory, original_path):
    forensictool.index(shutil.copy(original_path, "a.mp4"))
    Path("a.mp4").unlink()
    copy = Path(shutil.copytree("ftool-index", "copy"))
    copy.chmod(stat.S_IRUSR | stat.S_IXUSR)
    before = sorted(copy.iterdir())

    assert forensictool.trace(case_directory / "suspect.mp4", store=copy)[0].outcome == "matched"
    assert sorted(copy.iterdir()) == before


def test_trace_rejects_a_store_whose_last_original_was_removed(original_path):
    forensictool.index(original_path)

    assert forensictool.remove_from_store(original_path.parent) == [original_path]
    assert original_path.exists()
    assert not list(Path("ftool-index").glob("*.h5"))
    with pytest.raises(StoreError, match="empty"):
        forensictool.trace(original_path)


def test_index_compacts_small_shards(video_directory):
    forensictool.index(video_directory)

    assert forensictool.check_store() == 24
    assert len(list(Path("ftool-index").glob("*.h5"))) < 12


def test_reported_originals_survive_sigkill(video_directory):
    reported = set()
    for delay_s in (0, 0.002, 0.005, 0.01, 0.02, 0.04):
        with start_index_process(video_directory) as process:
            for line in process.stdout:
                reported.add((record := json.loads(line))["sha256"])
                if record["action"] == "added":
                    time.sleep(delay_s)
                    process.kill()
        forensictool.check_store()
        assert reported <= {stored.sha256 for stored in forensictool.list_store()}


def test_two_writers_and_a_reader_run_concurrently(video_directory, case_directory, original_path):
    files = sorted(video_directory.iterdir())
    forensictool.index(original_path)
    with start_index_process(*files[:16]) as first, start_index_process(*files[8:]) as second:
        while first.poll() is None:
            assert forensictool.trace(case_directory / "suspect.mp4", jobs=1)[0].outcome == "matched"
        second.communicate()

    assert (first.returncode, second.returncode, forensictool.check_store()) == (0, 0, 25)


@pytest.mark.parametrize(
    "failure", [OSError(28, "No space left on device"), SystemExit()], ids=["full disk", "process exit"]
)
def test_commit_is_atomic_under_a_failure_at_each_system_call(failure, video_directory, monkeypatch):
    """The eighth file also triggers compaction."""
    *earlier, eighth = sorted(video_directory.iterdir())[:8]
    forensictool.index(earlier, store="seven")
    for step in count():
        store = shutil.copytree("seven", f"store{step}")

        with monkeypatch.context() as patch, suppress(StoreError, SystemExit):
            inject_failure(patch, failure, step)
            forensictool.index(eighth, store=store)
            break
        assert forensictool.check_store(store) in (7, 8)
    assert (step > 10, forensictool.check_store(store)) == (True, 8)


def test_index_reports_a_full_disk(original_path):
    resource = pytest.importorskip("resource")
    forensictool.index(original_path, store="cache-warmup")

    process = subprocess.run(
        [sys.executable, "-m", "forensictool", "index", original_path],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )

    assert (process.returncode, forensictool.check_store()) == (1, 0)
    assert b"Make room" in process.stderr


def test_a_disk_that_fills_at_any_byte_of_a_shard_gives_a_store_error():
    """HDF5 crashed the process at some sizes when it saw the failed write."""
    pytest.importorskip("resource")
    script = """
import resource
from pathlib import Path
import numpy as np
from store_helpers import inject_failure
from store_helpers import stage_fake_original
from forensictool import StoreError

size = stage_fake_original(Path(), "0.mp4", 0).staged_shard.path.stat().st_size
for limit in np.linspace(100, size - 1, 60, dtype=int).tolist():
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, size))
    try:
        stage_fake_original(Path(), "0.mp4", 0)
    except StoreError as error:
        print(error.code)
"""
    search_path = os.pathsep.join(sys.path)

    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=os.environ | {"PYTHONPATH": search_path}
    )

    assert process.returncode == 0
    assert process.stdout.count(b"unwritable") == 60
    assert len(list(Path().glob(".*.waiting"))) == 1


def test_reindexing_skips_unchanged_files_and_keeps_offline_originals(video_directory, monkeypatch):
    archive = shutil.copytree(video_directory, Path("archive"), ignore=shutil.ignore_patterns("1*", "2*"))
    (archive / "00.mp4").rename(archive / "no extension")
    assert len(index_and_get_actions(archive, exclude=["09.*"])) == 9
    (archive / "01.mp4").unlink()
    monkeypatch.setattr(WorkerPool, "submit_job", None)
    monkeypatch.delattr(indexing, "compute_checksum")

    assert index_and_get_actions(archive, exclude=["09.*"]) == ["unchanged"] * 8
    assert [stored.present for stored in forensictool.list_store()].count(False) == 1


def test_two_files_can_swap_names(case_directory, original_path):
    paths = shutil.copy(original_path, "a.mp4"), shutil.copy(case_directory / "unrelated.mp4", "b.mp4")
    before = [result.sha256 for result in forensictool.index(paths)]
    for old, new in ("ac", "ba", "cb"):
        Path(f"{old}.mp4").rename(f"{new}.mp4")

    assert [result.sha256 for result in forensictool.index(paths)] == before[::-1]
    assert forensictool.check_store() == 2


def test_a_store_takes_under_30_mb_an_hour_even_of_noise(run_ffmpeg):
    noise = np.random.default_rng(0).integers(0, 256, (750, 108, 192, 3), np.uint8)
    video_path = write_video(Path("video.mp4"), noise, 30)
    run_ffmpeg(
        "-i", video_path, "-f", "lavfi", "-i", "anoisesrc=d=30:r=8000:seed=0", "-c:v", "copy", "noise.mp4"
    )

    assert forensictool.index("noise.mp4")[0].media.has_sound
    assert sum(path.stat().st_size for path in Path("ftool-index").iterdir()) * 120 < 30e6


def test_index_refuses_a_directory_that_contains_other_files(original_path):
    Path("thesis.txt").touch()

    with pytest.raises(StoreError, match="other files"):
        forensictool.index(original_path, store=".")
