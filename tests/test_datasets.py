import json
from collections import Counter
from pathlib import Path

import pytest

from forensictool import DataError, progress
from forensictool.datasets.faceforensics import load_official_pairs
from forensictool.datasets.loading import load_examples

FFPP_REAL = "original_sequences/youtube/c23/videos/{}.mp4"
FFPP_FAKE = "manipulated_sequences/Deepfakes/c23/videos/{}.mp4"


@pytest.fixture(name="notices")
def capture_notices(monkeypatch):
    messages = []
    monkeypatch.setattr(progress, "emit_notice", messages.append)
    return messages


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def load_by_name(*sources):
    """Return the examples of `sources` by their paths relative to the working directory."""
    examples = load_examples(map(Path, sources))
    return {example.path.relative_to(Path.cwd()).as_posix(): example for example in examples}


def load_field(field, *sources):
    return {name: getattr(example, field) for name, example in load_by_name(*sources).items()}


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na b.mp4,fake\n",
        "\ufeffPath;Label\r\na b.mp4;FAKE\r\n;\r\n",
        'label\tpath\n fake \t"a b.mp4"',
    ],
)
def test_label_file_dialects_parse_identically(text):
    create_files("a b.mp4")
    Path("labels.csv").write_text(text, "utf-8")

    assert load_field("fake", "labels.csv") == {"a b.mp4": True}


def test_label_file_path_matches_in_either_unicode_normal_form():
    create_files("caf\u00e9.mp4")
    Path("labels.csv").write_text("path,label\ncafe\u0301.mp4,fake\n", "utf-8")

    [example] = load_examples([Path("labels.csv")])

    assert example.path.samefile("caf\u00e9.mp4")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.mp4,1,,", "line 2.*real or fake"),
        ("c.mp4,real,,", "does not exist"),
        ("a.mp4,real,,train\nb.mp4,fake,a.mp4,test", "one split"),
        ("a.mp4,real,,train\na.mp4,real,,test", "one split"),
        ("a.mp4,real,,\na.mp4,fake,,", "both real and fake"),
    ],
)
def test_ambiguous_or_leaking_labels_are_rejected(rows, message):
    create_files("a.mp4", "b.mp4")
    Path("labels.csv").write_text(f"path,label,original,split\n{rows}\n")

    with pytest.raises(DataError, match=message):
        load_examples([Path("labels.csv")])


@pytest.mark.parametrize(
    ("real_name", "fake_name"),
    [
        (FFPP_REAL.format("001"), FFPP_FAKE.format("001_870")),
        (
            "original_sequences/actors/c23/videos/01__hall.mp4",
            "manipulated_sequences/DeepFakeDetection/c23/videos/01_02__hall__AB12.mp4",
        ),
        ("Celeb-real/id1_0003.mp4", "Celeb-synthesis/id1_id7_0003.mp4"),
        ("Celeb-real/id1_0003.mp4", "Celeb-synthesis/FaceSwap/GHOST/id1_id7_0003.mp4"),
        ("original_videos/1003/1003_A_001.mp4", "method_B/1003/1003_A/1255_1003_A_001.mp4"),
        ("real/0007.mp4", "fake/0007_fake.mp4"),
        ("Real/0007.mp4", "Fake/simswap/0007.mp4"),
    ],
)
def test_fake_is_paired_with_its_original_from_any_directory_level(real_name, fake_name):
    real_name, fake_name = f"all/set/{real_name}", f"all/set/{fake_name}"
    create_files(real_name, fake_name)
    real = load_by_name("all/set")[real_name]

    assert load_field("fake", "all") == {real_name: False, fake_name: True}
    for directory in Path(fake_name).parents:
        fake = load_by_name(directory)[fake_name]
        assert (fake.fake, fake.original, fake.group, fake.split) == (True, real.path, real.group, real.split)


def test_parent_of_several_data_sets_loads_each():
    expected_sources = {
        "all/Celeb-DF-v2/Celeb-synthesis/id1_id7_0003.mp4": "Celeb-DF",
        "all/Celeb-DF-v2/YouTube-real/00001.mp4": "Celeb-DF",
        "all/deeper/source_videos/W101/BlendShape/W101_BlendShape_camera_up.mp4": "DeeperForensics",
        "all/ffpp/" + FFPP_FAKE.format("001_870"): "FaceForensics++",
        "all/newsroom/fake/method_A/a.mp4": "newsroom",
    }
    create_files(*expected_sources)

    assert load_field("source", "all") == expected_sources


@pytest.mark.parametrize(
    ("names", "source", "message"),
    [
        (["Deepfakes/a.mp4"], "Deepfakes", "'Deepfakes' suggests fakes"),
        (["set/Face2Face/a.mp4"], "set", "'Face2Face' suggests fakes"),
        (["fakes/batch1/a.mp4"], "fakes/batch1", "'fakes' suggests fakes"),
        (["set/genuine/a.mp4", "set/edited/a.mp4"], "set", "the rest is not genuine"),
        (["set/pristine_videos/a.mp4", "set/b/a.mp4"], "set/b", "the rest is not genuine"),
        (["set/a.mp4", "set/labels.txt"], "set", "appears to hold labels"),
        (["set/real/a_fake.mp4", "set/fake/a.mp4"], "set", "its name suggests a fake"),
        (["set/a_fake.mp4"], "set", "'a_fake' suggests a fake"),
        (["set/id0_id1_0000.mp4"], "set", "suggests a fake"),
        (["set/870_001.mp4"], "set", "suggests a fake"),
        (["dfdc_train_part_0/a.mp4"], "dfdc_train_part_0", "no metadata labels"),
        (["set/a.mp4", "set/labels.csv"], "set", "labels.csv appears to hold labels"),
        (["set/real/a.mp4", "set/edited/a.mp4"], "set", "edited.a.mp4: no layout"),
        (["all/Celeb-real/id0_0000.mp4", "all/other/a.mp4"], "all", "other.a.mp4: no layout"),
        (["set/real/deepfakes/a.mp4"], "set", "different labels"),
        (["set/real/a/1.mp4", "set/real/b/1.mp4", "set/fake/1.mp4"], "set", "original could be"),
    ],
)
def test_directory_with_uncertain_labels_is_rejected(names, source, message):
    create_files(*names)

    with pytest.raises(DataError, match=message):
        load_examples([Path(source)])


def test_project_name_above_the_named_directory_is_ignored():
    create_files("deepfake-research/footage/001_002.mp4")

    assert list(load_field("fake", "deepfake-research/footage").values()) == [False]


def test_symbolic_link_is_labelled_by_its_name_or_its_target():
    create_files("storage/a.mp4", "Celeb-synthesis/id0_id1_0000.mp4")
    Path("fake").symlink_to("storage")
    Path("selection").symlink_to("Celeb-synthesis")

    assert list(load_field("fake", "fake", "selection").values()) == [True, True]


def test_celeb_df_test_split_equals_its_list_and_shared_footage_is_excluded(notices):
    expected_splits = {
        "Celeb-real/id1_0003.mp4": "test",
        "Celeb-real/id2_0001.mp4": "excluded",
        "Celeb-real/id3_0000.mp4": "train",
        "Celeb-synthesis/id1_id7_0003.mp4": "excluded",
        "Celeb-synthesis/id2_id7_0001.mp4": "test",
        "Celeb-synthesis/id2_id8_0001.mp4": "excluded",
        "Celeb-synthesis/id3_id7_0000.mp4": "train",
    }
    create_files(*expected_splits)
    Path("List_of_testing_videos.txt").write_text(
        "1 Celeb-real/id1_0003.mp4\n0 Celeb-synthesis/id2_id7_0001.mp4\n"
    )

    assert load_field("split", ".") == expected_splits
    assert notices[-1].endswith("test list: 3.")
    assert load_field("split", "Celeb-synthesis")["Celeb-synthesis/id1_id7_0003.mp4"] == "excluded"
    assert load_field("fake", ".") == {name: "synthesis" in name for name in expected_splits}


def test_celeb_df_plus_plus_animations_have_a_method_and_no_original():
    talking_name = "Celeb-synthesis/TalkingFace/SadTalker/id4_0001_test_id03524_Lt7XKpDEmh0.mp4"
    create_files(
        "Celeb-real/id4_0001.mp4", "Celeb-synthesis/FaceReenact/DaGAN/id4_id9_0001.mp4", talking_name
    )
    Path("List_of_testing_videos.txt").write_text(f"0 {talking_name}\n")

    assert [(example.method, example.original, example.split) for example in load_examples([Path()])] == [
        ("", None, "excluded"),
        ("DaGAN", None, "excluded"),
        ("SadTalker", None, "test"),
    ]


def test_faceforensics_uses_official_splits_without_saved_lists():
    expected_splits = {
        FFPP_FAKE.format("953_974"): "test",
        FFPP_REAL.format("071"): "train",
        FFPP_REAL.format("720"): "val",
        FFPP_REAL.format("974"): "test",
        "manipulated_videos/end_to_end/012_W101.mp4": "test",
    }
    create_files(*expected_splits)

    assert load_field("split", ".") == expected_splits
    assert Counter(pair.split for pair in load_official_pairs().values()) == {
        "train": 720,
        "val": 140,
        "test": 140,
    }


def test_faceforensics_masks_and_frames_are_skipped_with_a_notice(notices):
    create_files(
        FFPP_FAKE.format("001_870"),
        "manipulated_sequences/Deepfakes/masks/videos/001_870.mp4",
        "manipulated_sequences/Deepfakes/c23/images/001_870/0000.png",
        "downloaded_videos/abc/abc.mp4",
    )

    assert load_field("compression", ".") == {FFPP_FAKE.format("001_870"): "c23"}
    assert sum("skipped 1 file," in notice for notice in notices) == 3


def test_deeper_forensics_fake_inherits_the_split_of_its_original():
    create_files(
        "ffpp/" + FFPP_REAL.format("870"),
        "ffpp/original_sequences/youtube/raw/videos/870.mp4",
        "deeper/manipulated_videos/end_to_end/870_W101.mp4",
    )
    Path("ffpp/test.json").write_text('[["870", "001"]]')

    fake, c23_real, _ = load_examples([Path("deeper"), Path("ffpp")])

    assert (fake.fake, fake.original, fake.split) == (True, c23_real.path, "test")


def test_dfdc_nested_parts_validation_and_test_sets_are_labelled():
    part = Path("dfdc/train/dfdc_train_part_00/dfdc_train_part_0")
    create_files(
        part / "a.mp4", part / "b.mp4", "dfdc/test/c.mp4", "dfdc/test/d.mp4", "dfdc/validation/e.mp4"
    )
    (part / "metadata.json").write_text(
        '{"a.mp4": {"label": "REAL", "split": "train"}, "b.mp4": {"label": "FAKE", "original": "a.mp4"}}'
    )
    Path("dfdc/test/metadata.json").write_text('{"c.mp4": {"is_fake": 0}, "d.mp4": {"is_fake": 1}}')
    Path("dfdc/test/labels.csv").write_text("filename,label\nc.mp4,0\nd.mp4,1\n")
    Path("dfdc/validation/labels.csv").write_text("filename,label\ne.mp4,1\n")

    c, d, a, b, e = load_examples([Path("dfdc")])

    assert [a.fake, b.fake, c.fake, d.fake, e.fake] == [False, True, False, True, True]
    assert (b.original, b.split, c.split, d.split, e.split) == (a.path, a.split, "test", "test", "val")
    assert load_examples([Path("dfdc/test")]) == [c, d]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ('{"a.mp4": {"label": "REAL"}}', "b.mp4: no layout"),
        ('{"a.mp4": {"label": "?"}}', "label is '\\?'"),
        ('{"a.mp4": {"lab', "not valid JSON"),
    ],
)
def test_dfdc_video_without_a_valid_label_is_rejected(metadata, message):
    create_files("part/a.mp4", "part/b.mp4")
    Path("part/metadata.json").write_text(metadata)

    with pytest.raises(DataError, match=message):
        load_examples([Path("part")])


def test_dfdc_preview_uses_the_split_in_dataset_json():
    entries = {
        "method_A/1003/1003_A/1255_1003_A_001.mp4": {"label": "fake", "set": "test"},
        "original_videos/1003/1003_A_001.mp4": {"label": "real", "set": "test"},
        "original_videos/2000/2000_B_002.mp4": {"label": "real", "set": "train"},
    }
    create_files(*entries)
    Path("dataset.json").write_text(json.dumps(entries))

    assert [(example.fake, example.method, example.split) for example in load_examples([Path()])] == [
        (True, "method_A", "test"),
        (False, "", "test"),
        (False, "", "train"),
    ]


def test_davis_masks_are_attached_to_the_fake_of_the_same_name():
    create_files("real/bear.mp4", "fake/bear.mp4", "Annotations/480p/bear/00000.png")

    assert load_field("masks", ".") == {
        "fake/bear.mp4": Path("Annotations/480p/bear").resolve(),
        "real/bear.mp4": None,
    }


def test_davis_frames_are_grouped_by_sequence_and_masks_are_skipped(notices):
    frame_names = ["DAVIS/JPEGImages/480p/bear/00000.jpg", "DAVIS/JPEGImages/480p/bear/00001.jpg"]
    create_files(
        *frame_names,
        "DAVIS/Annotations/480p/bear/00000.png",
        "DAVIS/Annotations_unsupervised/480p/bear/00000.png",
    )

    assert load_field("group", "DAVIS") == dict.fromkeys(frame_names, "JPEGImages/480p/bear")
    assert "skipped 2 files" in notices[0]
    with pytest.raises(DataError, match="no videos or images"):
        load_examples([Path("DAVIS/Annotations/480p/bear")])


@pytest.mark.parametrize(
    "sources", [["set"], ["set/a", "set/b"], ["both.csv"], ["set/a/x.csv", "set/b/x.csv"]]
)
def test_equal_names_in_different_directories_are_different_groups(sources):
    create_files("set/a/001.mp4", "set/b/001.mp4")
    Path("both.csv").write_text("path,label,split\nset/a/001.mp4,real,train\nset/b/001.mp4,real,test\n")
    Path("set/a/x.csv").write_text("path,label,split\n001.mp4,real,train\n")
    Path("set/b/x.csv").write_text("path,label,split\n001.mp4,real,test\n")

    assert len(set(load_field("group", *sources).values())) == 2


def test_fake_is_paired_with_the_original_in_the_same_subdirectory():
    create_files("real/a/001.mp4", "real/b/001.mp4", "fake/a/001_x.mp4", "fake/b/001.mp4")

    fake_a, fake_b, real_a, real_b = load_examples([Path()])

    assert (fake_a.original, fake_b.original) == (real_a.path, real_b.path)
    assert fake_a.group == real_a.group != real_b.group == fake_b.group


def test_split_directories_set_the_split():
    expected_splits = {f"set/{split}/real/001.mp4": split for split in ("train", "val", "test")}
    create_files(*expected_splits)

    assert load_field("split", "set") == expected_splits
