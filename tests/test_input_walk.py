"""Directory walks examine evidence inside output directories, and skip only ftool's own files."""

import shutil
from pathlib import Path

import forensictool
from forensictool import progress
from forensictool.media.inputs import expand_inputs
from forensictool.media.opening import is_media
from forensictool.media.outputs import prepare_output_directory


def walk_case_directory():
    notices = []
    listener = progress.Listener()
    listener.show_notice = notices.append
    with progress.attach_listener(listener):
        return [path.as_posix() for path in expand_inputs([Path("case")], is_media)], notices


def test_evidence_inside_a_report_directory_is_examined(original_path):
    key_frames = forensictool.frames(original_path, out="case/frames", count=1)
    forensictool.write_report(key_frames, "case/report")
    Path("case/report/nested").mkdir()
    evidence = ["case/frames/a.mp4", "case/report/no-extension", "case/report/nested/c.mp4"]
    for name in evidence:
        shutil.copy(original_path, name)
    Path("case/report/notes.txt").write_text("notes")

    paths, notices = walk_case_directory()

    assert paths == evidence
    assert f"skipped 1 ftool output image ({key_frames[0].frames[0].path.name})" in notices[0]
    assert notices[1:] == ["case: skipped 1 excluded or non-media file."]


def test_only_the_consecutive_masks_of_a_mask_directory_are_skipped():
    with prepare_output_directory(directory := Path("case/masks")):
        for name in ("000000.png", "000001.png", "000002.png", "000417.png"):
            (directory / name).touch()

    paths, [notice] = walk_case_directory()

    assert paths == ["case/masks/000417.png"]
    assert notice.startswith(f"{directory}: skipped 3 ftool output images (000000.png to 000002.png).")
