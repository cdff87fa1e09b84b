"""Label files with panels and repository rows, the panel decoder, and held-out sources."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic_case import write_video

from forensictool import files, progress
from forensictool.datasets.example import WHOLE_FILE, Example, Panel
from forensictool.datasets.label_writer import write_label_file
from forensictool.datasets.loading import load_examples
from forensictool.datasets.panel_clip import open_panel
from forensictool.errors import DataError, InputError
from forensictool.training.holdout import hold_out_sources
from forensictool.training.recipe import DataSelection, DetectorRecipe, read_recipe

COMMIT = "0123abcd" * 5
LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 0.5, 1)
HEADER = "repo,commit,path,region,start_s,end_s,label,family,original_path,original_region"
PAIR_ROWS = (
    f"lab/page,{COMMIT},a.mp4,0 0 0.5 1,1,2.5,real,genuine,,\n"
    f"lab/page,{COMMIT},a.mp4,0.5 0 0.5 1,1,2.5,fake,Swap,a.mp4,0 0 0.5 1\n"
)


@pytest.fixture(autouse=True)
def media_path(monkeypatch, tmp_path):
    monkeypatch.setenv("FTOOL_CHECKOUTS", "checkouts")
    path = tmp_path.resolve() / "checkouts/lab/page" / COMMIT / "a.mp4"
    path.parent.mkdir(parents=True)
    path.write_text("content")
    return path


def load_text(text):
    Path("labels.csv").write_text(text)
    return load_examples([Path("labels.csv")], allow_panels=True)


def load_cell(column, cell):
    row = {"repo": "lab/page", "commit": COMMIT, "path": "a.mp4", "label": "real", column: cell}
    return load_text(f"{';'.join(row)}\n{';'.join(row.values())}\n")[0]


def test_the_panels_of_one_repository_file_are_separate_paired_examples(media_path):
    real, fake = load_text(f"{HEADER}\n{PAIR_ROWS}")

    assert real.key == fake.original_key == (media_path, Panel(LEFT, 1, 2.5))
    assert (fake.key, fake.family, fake.source) == ((media_path, Panel(RIGHT, 1, 2.5)), "swap", "lab/page")
    assert (fake.group, fake.split) == (real.group, real.split)


@pytest.mark.parametrize("cell", ["0.5 0 0.5 1", "0,5 0 0,5 1", "0.5, 0, 0.5, 1", "0.5,0,0.5,1"])
def test_region_spellings_parse_identically(cell):
    assert load_cell("region", cell).panel == Panel(RIGHT)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("region", "320 0 320 240"),
        ("region", "0.5 0 1 1"),
        ("region", "0 0 1"),
        ("region", "0 0 nan 1"),
        ("original_region", "0 0 1 1"),
        ("start_s", "1:30"),
        ("start_s", "-1"),
        ("start_s", "1,500"),
        ("end_s", "0"),
        ("repo", "lab/.."),
        ("commit", "main"),
    ],
)
def test_an_invalid_cell_is_rejected_with_its_line_and_column(column, cell):
    with pytest.raises(DataError, match=f"line 2: (the )?{column} "):
        load_cell(column, cell)


def test_a_command_that_reads_whole_files_rejects_panels():
    Path("labels.csv").write_text(f"{HEADER}\n{PAIR_ROWS}")

    with pytest.raises(DataError, match="region or a time span"):
        load_examples([Path("labels.csv")])


def test_a_row_that_is_not_checked_out_is_counted_in_a_notice(monkeypatch):
    notices = []
    monkeypatch.setattr(progress, "emit_notice", notices.append)

    examples = load_text(f"{HEADER}\n{PAIR_ROWS}lab/page,{COMMIT},absent.mp4,,,,real\n")

    assert len(examples) == 2
    assert "1 of 3" in notices[0]
    monkeypatch.delenv("FTOOL_CHECKOUTS")
    with pytest.raises(DataError, match="FTOOL_CHECKOUTS"):
        load_text(f"{HEADER}\n{PAIR_ROWS}")


def test_path_is_local_beside_a_repo_path_column():
    Path("copy.mp4").touch()

    [example] = load_text(f"path,label,repo,commit,repo_path\ncopy.mp4,real,lab/page,{COMMIT},a.mp4\n")

    assert (example.path.name, example.checkout) == ("copy.mp4", None)


def test_a_written_label_file_loads_the_same_examples_and_pins_their_content(media_path):
    Path("local.mp4").touch()
    examples = load_text(f"{HEADER}\n{PAIR_ROWS},,local.mp4,,,,real\n")
    written_path = Path("models/data.csv")

    write_label_file(examples, written_path)

    expected = [replace(example, group_path=None) for example in examples]
    assert load_examples([written_path], allow_panels=True) == expected
    assert str(Path.cwd()) not in written_path.read_text()
    media_path.write_text("changed")
    with pytest.raises(DataError, match="line 2: the SHA-256"):
        load_examples([written_path], allow_panels=True)
    media_path.unlink()
    with pytest.raises(DataError, match=r"line 2: 'a\.mp4' does not exist"):
        load_examples([written_path], allow_panels=True)


def test_a_panel_has_the_pixels_and_frames_of_its_region_and_time_span():
    frames = np.random.default_rng(0).integers(0, 256, (30, 32, 64, 3), np.uint8)
    write_video(Path("a.mp4"), frames)
    with open_panel(Path("a.mp4"), WHOLE_FILE) as clip:
        decoded, times_s = [frame.render(clip.size) for frame in clip.read_frames(range(30))], clip.times_s

    with open_panel(Path("a.mp4"), Panel((0.5, 0.25, 0.5, 0.5), times_s[10], times_s[20])) as clip:
        panel_frames = list(clip.read_frames(range(30)))

        assert (clip.size, clip.duration_s) == ((32, 16), pytest.approx(times_s[10]))
        assert [frame.time_s for frame in panel_frames] == pytest.approx(times_s[:10])
        assert np.array_equal(
            [frame.render(clip.size) for frame in panel_frames], np.array(decoded)[10:20, 8:24, 32:]
        )
        assert panel_frames[0].render((8, 4)).shape == (4, 8, 3)
    with pytest.raises(InputError, match="no frame from 60 s"):
        open_panel(Path("a.mp4"), Panel(start_s=60))


def test_held_out_sources_share_no_group_or_method_with_an_earlier_split():
    rows = [  # source, group, method, stated split, expected split
        ("first", "a", "", "train", "train"),
        ("first", "a", "Common", "train", "train"),
        ("first", "a", "Common+valonly", "train", "excluded"),
        ("first", "a", "TestOnly", "train", "excluded"),
        ("first", "shared", "", "train", "excluded"),
        ("first", "b", "", "val", "excluded"),
        ("second", "shared", "ValOnly", "train", "val"),
        ("second", "c", "TestOnly", "train", "excluded"),
        ("second", "d", "", "test", "test"),
        ("third", "e", "TestOnly", "train", "test"),
    ]
    examples = [
        Example(Path(str(index)), bool(method), group, method, split=split, source=source)
        for index, (source, group, method, split, _) in enumerate(rows)
    ]

    assigned = hold_out_sources(examples, DataSelection(val_sources=["second"], test_sources=["third"]))

    assert [example.split for example in assigned] == [row[-1] for row in rows]
    assert hold_out_sources(examples, DataSelection()) == examples
    with pytest.raises(DataError, match="lacks: thrid"):
        hold_out_sources(examples, DataSelection(test_sources=["thrid"]))


def test_the_shipped_list_has_every_family_in_every_split(monkeypatch):
    recipe = read_recipe(DetectorRecipe, "detector", "detector-faces", None)
    list_path = files.get_bundled_directory("train") / "detector-faces.csv"
    monkeypatch.setattr(Path, "is_file", lambda _path: True)

    examples = load_examples([list_path], allow_panels=True, default_split="train")
    assigned = hold_out_sources(examples, recipe.data)

    for split in ("train", "val", "test"):
        families = {example.family for example in assigned if example.split == split}
        assert families == {"genuine", "swap", "lipsync", "reenact", "talking"}
