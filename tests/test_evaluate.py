from pathlib import Path

import pytest
from synthetic_case import animate_image, load_sample_image, write_video

import forensictool
from forensictool.evaluation import trace_protocol


@pytest.fixture(name="label_file")
def write_label_file(run_ffmpeg, original_frames):
    write_video(Path("a.mp4"), original_frames[:35])
    write_video(Path("b.mp4"), animate_image(load_sample_image("admiral"), 1.4, seed=5))
    Path("labels.csv").write_text("path,label,group\na.mp4,real,admiral\nb.mp4,real,admiral\n")
    return "labels.csv"


def evaluate_figures(*arguments, **options):
    return {(row.data, row.name): row.value for row in forensictool.evaluate(*arguments, **options).figures}


def test_trace_is_measured_by_edit_by_code_length_and_with_hard_negatives(label_file, monkeypatch):
    monkeypatch.setattr(
        trace_protocol, "FAMILIES", {"reposts": {"mirror": "hflip", "double speed": "setpts=PTS/2"}}
    )

    figures = evaluate_figures("trace", label_file, copies=1, bits=[512, 64])

    assert {data for data, _ in figures} >= {
        "reposts: mirror",
        "reposts, 64 bits",
        "all queries, other takes indexed",
    }
    assert set(figures.values()) == {1}


def test_localize_is_measured_on_ground_truth_masks(label_file):
    figures = evaluate_figures("localize", label_file, copies=1)

    assert figures["seeded forgeries: removal", "IoU"] > 0.7
    assert 0.3 < figures["seeded forgeries, reposted", "IoU of a threshold on the difference"] < 1
