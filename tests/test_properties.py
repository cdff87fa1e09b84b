"""Property tests on seeded random inputs."""

import random
from pathlib import Path

import numpy as np
import pytest
from store_helpers import add_fake_original, build_fake_frames, find_contents_on_disk

import forensictool
from forensictool.alignment import geometry
from forensictool.alignment.temporal import fit_time_map
from forensictool.media.proxy import ProxyVideo
from forensictool.retrieval.store.reader import Store


@pytest.mark.parametrize("seed", range(20))
def test_time_map_fit_recovers_cuts_and_speed_changes(seed):
    rng = np.random.default_rng(seed)
    original_s, step_s = np.arange(500) / 25, 1 / 25
    segments_s = [
        rng.uniform(5, 14) + rng.choice([1, 1, 0.5, 1.5, 2, -1]) * np.arange(rng.integers(30, 60)) * step_s
        for _ in range(3)
    ]
    expected_s = np.concatenate(segments_s)
    suspect_s = np.arange(len(expected_s)) * step_s
    distance_matrix = np.minimum(np.abs(expected_s[:, None] - original_s) * 2, 1) + rng.uniform(
        0, 0.01, (len(expected_s), 500)
    )

    time_maps = fit_time_map(distance_matrix[None], suspect_s, original_s, (step_s, step_s), None)

    errors_s = np.abs(
        [time_map.to_original_time(time_s) for time_map, time_s in zip(time_maps, suspect_s, strict=True)]
        - expected_s
    )
    assert np.quantile(errors_s, 0.97) <= 3 * step_s


@pytest.mark.parametrize("seed", range(20))
def test_frame_span_recovers_frame_indices_from_a_subsampled_proxy(seed):
    rng = np.random.default_rng(seed)
    fps, frame_count = rng.choice([12, 24, 25, 29.97, 60]), int(rng.integers(50, 400))
    frame_indices = np.unique(np.floor(np.arange(frame_count) / fps * 8), return_index=True)[1]
    first, last = sorted(rng.integers(frame_count, size=2).tolist())
    proxy = ProxyVideo((64, 64), frame_count / fps, frame_indices / fps, frame_indices, [])

    assert proxy.to_frame_span((first / fps, (last + 1) / fps)) == (first, last)
    assert proxy.to_frame_span(((last + 1) / fps, first / fps)) == (last, first)


@pytest.mark.parametrize("seed", range(20))
def test_transform_round_trips_and_decomposes_into_its_parameters(seed):
    rng = np.random.default_rng(seed)
    extent, mirrored, rotation_count = rng.uniform(0.4, 1, 2), bool(rng.integers(2)), int(rng.integers(4))
    transform = geometry.make_crop_transform(*rng.uniform(0, 1 - extent), *extent) @ np.linalg.matrix_power(
        geometry.MIRROR, mirrored
    )
    transform = transform @ np.linalg.matrix_power(geometry.QUARTER_TURN, rotation_count)
    points, ramp = rng.uniform(0, 1, (10, 2)), np.mgrid[:90, :120].transpose(1, 2, 0).astype(np.float32)
    size = tuple((extent * (120, 90)).round().astype(int).tolist())[:: -1 if rotation_count % 2 else 1]

    restored = geometry.warp_image(
        geometry.warp_image(ramp, transform, size), np.linalg.inv(transform), (120, 90)
    )
    parameters = geometry.decompose_transform(transform, size, (120, 90))

    assert geometry.transform_points(
        np.linalg.inv(transform), geometry.transform_points(transform, points)
    ) == pytest.approx(points)
    assert (
        np.abs(restored - ramp)[geometry.compute_valid_mask(np.linalg.inv(transform), (120, 90), 2)].max()
        < 0.5
    )
    assert (parameters.mirrored, round(parameters.degrees / 90) % 4) == (mirrored, rotation_count)
    assert (parameters.original_coverage, parameters.suspect_coverage, parameters.scale) == pytest.approx(
        (extent.prod(), 1, 1), abs=0.02
    )


@pytest.mark.parametrize("seed", range(5))
def test_store_matches_a_reference_model_after_random_operations(seed, tmp_path):
    rng, store, directory, expected = random.Random(seed), Path("store"), tmp_path / "videos", {}
    for step in range(40):
        path = directory / f"{rng.randrange(15)}.mp4"
        match rng.choice(["add"] * 6 + ["remove", "relocate", "merge"]) if expected else "add":
            case "add":
                expected[path] = add_fake_original(store, path, rng.randrange(25))
            case "remove":
                forensictool.remove_from_store(path, store)
                expected.pop(path, None)
            case "relocate":
                old, directory = directory, directory.rename(tmp_path / f"moved{step}")
                forensictool.relocate_in_store(old, directory, store)
                expected = {directory / path.name: sha256 for path, sha256 in expected.items()}
            case "merge":
                path = directory / f"merged{step}.mp4"
                expected[path] = add_fake_original(Path(f"other{step}"), path, rng.randrange(25))
                forensictool.merge_into_store(f"other{step}", store)

        assert {
            path: stored.sha256 for stored in forensictool.list_store(store) for path in stored.paths
        } == expected
        assert find_contents_on_disk(store) == set(map(int, expected.values()))
    assert forensictool.check_store(store) == len(set(expected.values()))
    with Store(store) as reader:
        for sha256, original in reader.manifest.originals.items():
            assert reader.read_proxy(sha256).chunks[0] == build_fake_frames(int(sha256))
            assert (
                reader.shards[original.shard].read_codes().split_by_original()[sha256].bits == int(sha256)
            ).all()
