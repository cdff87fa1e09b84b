"""Timestamps, display geometry, seeking and probing, on videos encoded with PyAV."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from synthetic_case import write_video

from forensictool.media import video_probe
from forensictool.media.frame_reader import BufferedFrameReader
from forensictool.media.opening import open_clip, open_probed_clip, probe_media


def write_ramp_video(name, pts_ms=(0, 40, 80), configure_stream=lambda stream: None):
    """Frame `index` has intensity `3 * index` and a white top left corner."""
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "10", "g": "10"})
        stream.cctx.width, stream.cctx.height, stream.cctx.time_base = 64, 32, Fraction(1, 1000)
        configure_stream(stream)
        for index, pts in enumerate(pts_ms):
            rgb = np.full((32, 64, 3), 3 * index, np.uint8)
            rgb[:8, :8] = 255
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(name)


def decode_ramp_index(frame):
    return round(np.median(frame.render((64, 32))) / 3)


def read_qps(path, frame_indices, thread_count=0):
    with open_probed_clip(probe_media(path), thread_count, export_qp=True) as clip:
        return tuple(frame.qp for frame in clip.read_frames(frame_indices))


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_times_come_from_timestamps_and_start_at_the_first_frame(name):
    with open_clip(write_ramp_video(name, [5000, 5040, 5500, 5540, 7000])) as clip:
        assert clip.times_s == pytest.approx([0, 0.04, 0.5, 0.54, 2])
        assert [
            decode_ramp_index(frame) for frame in clip.read_frames(clip.find_frame_indices([0.4, 1.9]))
        ] == [
            1,
            3,
        ]


@pytest.mark.parametrize(
    ("degrees", "is_mirrored", "size", "white_corner"),
    [
        (0, False, (64, 32), (0, 0)),
        (90, False, (32, 64), (-1, 0)),
        (180, False, (64, 32), (-1, -1)),
        (-90, False, (32, 64), (0, -1)),
        (0, True, (64, 32), (0, -1)),
    ],
)
def test_display_matrix_is_applied(degrees, is_mirrored, size, white_corner):
    path = write_ramp_video(
        "clip.mp4", configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=is_mirrored)
    )

    with open_clip(path) as clip:
        assert clip.size == size
        assert next(clip.read_frames([0])).render(size)[white_corner].min() > 200


def test_sample_aspect_ratio_is_applied():
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    with open_clip(write_ramp_video("clip.mp4", configure_stream=set_aspect_ratio)) as clip:
        assert clip.size == (96, 32)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts", "clip.avi"])
def test_random_access_returns_the_requested_frames(name):
    indices = np.random.default_rng(0).integers(70, size=25).tolist()

    with open_clip(write_ramp_video(name, range(0, 2800, 40))) as clip:
        assert [decode_ramp_index(frame) for frame in clip.read_frames(indices)] == sorted(set(indices))
        reader = BufferedFrameReader(clip)
        assert [decode_ramp_index(reader.read_frame(index)) for index in indices] == indices


def test_qp_is_exported_for_each_sampled_frame():
    noise = np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)

    assert min(read_qps(write_video(Path("noise.mp4"), noise, 48), [3, 9, 20])) > 44


@pytest.mark.parametrize(
    "options", ["-flags +ildct", "-bsf:v h264_metadata=crop_right=32", "-pix_fmt yuv420p10le -qp 42"]
)
def test_qp_is_exported_from_interlaced_cropped_and_10_bit_video(options, run_ffmpeg):
    run_ffmpeg(*f"-f lavfi -i testsrc2=96x80 -frames:v 2 -g 1 -i_qfactor 1 -qp 30 {options} clip.mp4".split())

    assert read_qps(Path("clip.mp4"), [0, 1]) == (30, 30)


def test_qp_does_not_depend_on_thread_count(original_frames):
    path = write_video(Path("low-quality.mp4"), original_frames[:12], 48)

    assert {read_qps(path, range(12), 4) for _ in range(20)} == {read_qps(path, range(12), 1)}


def test_probe_is_immutable():
    probe = probe_media(write_ramp_video("clip.mp4"))

    with pytest.raises(FrozenInstanceError):
        probe.path = Path("other.mp4")
    with pytest.raises(ValueError, match="read-only"):
        probe.times_s[0] = 1


def test_threads_share_one_probe_without_scanning_again(monkeypatch):
    probe = probe_media(write_ramp_video("clip.mp4", range(0, 1600, 40)))
    monkeypatch.delattr(video_probe, "scan_timeline")

    def read_from(start_index):
        with open_probed_clip(probe, 1) as clip:
            assert clip.probe is probe
            return [decode_ramp_index(frame) for frame in clip.read_frames(range(start_index, 40))]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(read_from, (0, 15, 31))) == [list(range(start, 40)) for start in (0, 15, 31)]


def test_clips_of_one_probe_record_corrupt_frames_separately(original_frames):
    path = write_video(Path("clip.mp4"), original_frames[:25], 18)
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 4 : len(data) * 3 // 4 + 1500] = np.random.default_rng(0).bytes(1500)
    path.write_bytes(data)
    probe = probe_media(path)

    with open_probed_clip(probe) as decoded_clip, open_probed_clip(probe) as unread_clip:
        list(decoded_clip.read_frames(range(25)))

        assert "decoding errors" in decoded_clip.warnings[0]
        assert unread_clip.warnings == ()


def test_skip_loop_filter_applies_to_one_read_only(run_ffmpeg):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=704x704", "-frames:v", 3, "-g", 2, "-qp", 40, "clip.mp4")

    with open_clip(Path("clip.mp4")) as clip:
        before, unfiltered, after = (
            next(clip.read_frames([2], skip_loop_filter=skip)).render(clip.size)
            for skip in (False, True, False)
        )

    assert not np.array_equal(before, unfiltered)
    assert np.array_equal(before, after)
