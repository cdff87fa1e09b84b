"""Checks on third-party footage, which the project cannot ship. They skip without it."""

import csv
from pathlib import Path

import numpy as np
import pytest

import forensictool
from forensictool.credentials.reading import has_content_credentials
from forensictool.errors import InputError
from forensictool.media.opening import open_clip


def write_ffpp_labels(data_directory, group_stride):
    """Write a label file with one in `group_stride` of the FaceForensics++ test groups."""
    with (data_directory / "manifest.csv").open() as manifest:
        rows = [
            row
            for row in csv.DictReader(manifest)
            if row["path"].startswith("ffpp/") and row["split"] == "test"
        ]
    groups = sorted({row["group"] for row in rows})[::group_stride]
    with Path("ffpp.csv").open("w") as labels:
        writer = csv.writer(labels)
        writer.writerow(["path", "label", "original", "group"])
        for row in rows:
            if row["group"] in groups:
                writer.writerow(
                    [
                        data_directory / row["path"],
                        row["label"],
                        row["original"] and data_directory / row["original"],
                        row["group"],
                    ]
                )
    return "ffpp.csv"


@pytest.mark.parametrize(
    ("task", "group_stride", "minimums"),
    [
        ("detect", 1, {"AUC": 0.85}),
        ("trace", 5, {"fakes whose original comes first": 1, "left-out clips with no match": 1}),
        (
            "localize",
            8,
            {"fakes with a face region": 1, "clips with nothing marked against themselves": 1},
        ),
    ],
)
def test_accuracy_on_faceforensics(task, group_stride, minimums, shared_data_directory):
    evaluation = forensictool.evaluate(task, write_ffpp_labels(shared_data_directory, group_stride), copies=0)

    figures = {figure.name: figure.value for figure in evaluation.figures}
    assert {name: min(figures[name], minimum) for name, minimum in minimums.items()} == minimums


def test_seeking_into_an_old_x264_stream_is_exact(shared_data_directory):
    with open_clip(shared_data_directory / "ffpp/original_sequences/youtube/c23/videos/033.mp4") as clip:
        *_, sequential_frame = (frame.render(clip.size) for frame in clip.read_frames(range(len(clip))))
        assert np.array_equal(next(clip.read_frames([len(clip) - 1])).render(clip.size), sequential_frame)


def test_all_unusual_formats_with_a_video_stream_decode(shared_data_directory):
    error_codes = set()
    for path in sorted((shared_data_directory / "formats").iterdir()):
        try:
            with open_clip(path) as clip:
                assert next(clip.read_frames([0])).render((32, 18)).shape == (18, 32, 3)
        except InputError as error:
            error_codes.add(error.code)
    assert error_codes <= {"no-picture"}


def test_content_credentials_are_detected(shared_data_directory):
    signed_names = [
        path.name
        for path in sorted((shared_data_directory / "formats").iterdir())
        if has_content_credentials(path)
    ]

    assert signed_names == ["adobe-20220124-CA.jpg", "video1.mp4"]
