"""Joint spatial and temporal alignment of a suspect with one original, in sliding windows.

`rows` and `columns` are frame indices into the suspect's and the original's proxy: the axes of a distance
matrix. `seeds` are seed correspondences, as `align_proxies` describes them.
"""

from dataclasses import replace
from itertools import groupby

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.overlap import Overlap
from forensictool.alignment.pair_refinement import refine_frame_pair
from forensictool.alignment.segments import LinearSubsegment
from forensictool.alignment.spatial import register_frames, snap_transform
from forensictool.alignment.temporal import LinearTimeMap, fit_time_map
from forensictool.alignment.thresholds import THRESHOLDS
from forensictool.media.proxy import ProxyVideo
from forensictool.metrics import compute_correlation

type _FrameMatch = tuple[LinearTimeMap | None, int]  # with the matched frame index, or None and -1

_WINDOW_S, _WINDOW_STRIDE_S = 12.0, 9.0
_MAX_COLUMNS = 1500
_REFINEMENT_RADIUS_S = 0.4
_THUMBNAIL_RADIUS_S = 1.0


def align_proxies(
    suspect: ProxyVideo,
    original: ProxyVideo,
    seeds: np.ndarray,
    max_failures: int = THRESHOLDS.max_registration_failures,
) -> list[LinearSubsegment]:
    """Return the subsegments of `suspect` that align with `original`, in order.

    `seeds` is (N, 3): approximate correspondences as suspect time (s), original time (s) and hash distance.
    A window in which no frame aligns is abandoned after `max_failures` failed registrations.
    """
    return _Aligner(suspect, original, seeds, max_failures).find_subsegments()


class _Aligner:
    def __init__(
        self, suspect: ProxyVideo, original: ProxyVideo, seeds: np.ndarray, max_failures: int
    ) -> None:
        self._suspect = suspect
        self._original = original
        self._max_failures = max_failures
        self._seeds = seeds[seeds[:, 0].argsort(kind="stable")].astype(float)
        self._transforms = [geometry.IDENTITY]
        self._overlaps = {0: Overlap(suspect, original, geometry.IDENTITY)}  # by transform index

    def find_subsegments(self) -> list[LinearSubsegment]:
        times_s = self._suspect.times_s
        matches: list[_FrameMatch] = []
        while (start := len(matches)) < len(times_s):
            rows = np.arange(start, np.searchsorted(times_s, times_s[start] + _WINDOW_S))
            stride = (
                len(rows)
                if rows[-1] == len(times_s) - 1
                else np.searchsorted(times_s[rows], times_s[start] + _WINDOW_STRIDE_S)
            )
            matches += self._align_window(rows, matches[-1][0] if matches else None)[:stride]
        subsegments, start = [], 0
        for time_map, group in groupby(matches, lambda match: match[0]):
            matched_indices = np.array([matched_index for _, matched_index in group])
            stop = start + len(matched_indices)
            if time_map:
                transform = self._transforms[time_map.transform_index]
                subsegments.append(LinearSubsegment(range(start, stop), time_map, transform, matched_indices))
            start = stop
        return subsegments

    def _align_window(self, rows: np.ndarray, previous_map: LinearTimeMap | None) -> list[_FrameMatch]:
        times_s = self._suspect.times_s[rows]
        seeds = self._seeds[slice(*np.searchsorted(self._seeds[:, 0], [times_s[0] - 1, times_s[-1] + 1]))]
        seeds = seeds[seeds[:, 2].argsort(kind="stable")]
        if previous_map:
            continuation = np.array([[times_s[0], previous_map.to_original_time(times_s[0]), 0]])
            # Most windows continue the previous map, and then the other seeds' frames need no decoding.
            matches = self._match_frames(rows, continuation, previous_map)
            if all(time_map == previous_map for time_map, _ in matches):
                return matches
            seeds = np.vstack([continuation, seeds])
        return self._match_frames(rows, seeds, previous_map) if len(seeds) else [(None, -1)] * len(rows)

    def _match_frames(
        self, rows: np.ndarray, seeds: np.ndarray, previous_map: LinearTimeMap | None
    ) -> list[_FrameMatch]:
        times_s = self._suspect.times_s[rows]
        intervals_s = self._suspect.step_s, self._original.step_s
        columns = self._select_columns(seeds, times_s)
        for is_last_pass in (False, True):
            original_times_s = self._original.times_s[columns]
            matrices = self._compute_distance_matrices(rows, columns, seeds)
            transform_indices = list(matrices)
            # `fit_time_map` indexes transforms by their position in the stacked matrices.
            local_map = previous_map and replace(
                previous_map, transform_index=transform_indices.index(previous_map.transform_index)
            )
            distances = np.stack(list(matrices.values()))
            time_maps = fit_time_map(distances, times_s, original_times_s, intervals_s, local_map)
            # An inaccurate seed can omit columns that a map passes through, which would mismatch frames.
            visited = [
                self._original.find_nearest_indices(time_map.to_original_time(times_s))
                for time_map in set(time_maps)
                if time_map
            ]
            if is_last_pass or len(extended := np.unique(np.concatenate([columns, *visited]))) == len(
                columns
            ):
                break
            columns = extended

        matches: list[_FrameMatch] = []
        for position, time_map in enumerate(time_maps):
            if time_map is None:
                matches.append((None, -1))
                continue
            time_errors_s = np.abs(original_times_s - time_map.to_original_time(times_s[position]))
            nearby = np.flatnonzero(time_errors_s <= time_errors_s.min() + THRESHOLDS.max_jitter_s)
            transform_index = transform_indices[time_map.transform_index]
            overlap = self._overlaps[transform_index]
            descriptor = overlap.get_suspect_descriptors(rows[position : position + 1])
            residuals = overlap.get_original_descriptors(columns[nearby]) - descriptor
            # The Cauchy loss keeps a forged face from selecting the frame that hides it best.
            losses = (np.log1p((residuals / 0.03) ** 2).mean(1) + 1e-3) * (1 + time_errors_s[nearby])
            matched_index = columns[nearby[losses.argmin()]]
            matches.append((replace(time_map, transform_index=transform_index), matched_index))
        used_maps = previous_map, *(time_map for time_map, _ in matches)
        retained = {time_map.transform_index for time_map in used_maps if time_map} | {0}
        self._overlaps = {index: overlap for index, overlap in self._overlaps.items() if index in retained}
        return matches

    def _select_columns(self, seeds: np.ndarray, times_s: np.ndarray) -> np.ndarray:
        """Return the original's frame indices around the first `seeds`, up to about `_MAX_COLUMNS`."""
        columns: set[int] = set()
        for suspect_time_s, original_time_s, _ in seeds:
            bounds_s = original_time_s + 2 * (times_s[[0, -1]] - suspect_time_s) + [-2, 2]
            first, last = self._original.find_nearest_indices(np.sort(bounds_s))
            columns.update(range(first, last + 1))
            if len(columns) > _MAX_COLUMNS:
                break
        return np.array(sorted(columns))

    def _compute_distance_matrices(
        self, rows: np.ndarray, columns: np.ndarray, seeds: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Return a distance matrix by transform index, adding transforms while some frames fit none."""
        times_s = self._suspect.times_s[rows]
        matrices = {
            index: overlap.compute_distances(rows, columns) for index, overlap in self._overlaps.items()
        }
        energies = (self._overlaps[0].get_suspect_descriptors(rows) ** 2).mean(1)
        is_untried = energies > THRESHOLDS.min_texture_energy
        failure_count = 0
        while len(matrices) < THRESHOLDS.max_transforms:
            distances = np.minimum.reduce(list(matrices.values()))
            has_match = distances.min() < THRESHOLDS.max_coarse_distance
            if failure_count >= (THRESHOLDS.max_registration_failures if has_match else self._max_failures):
                break
            row_distances = distances.min(1)
            unaligned = np.flatnonzero(is_untried & (row_distances > THRESHOLDS.max_aligned_distance))
            if not len(unaligned):
                break
            # Register the middle of the longest run of the worst frames, whose transform may fit the others.
            worst = unaligned[row_distances[unaligned] >= 0.8 * row_distances[unaligned].max()]
            longest_run = max(np.split(worst, np.flatnonzero(np.diff(worst) > 1) + 1), key=len)
            position = longest_run[len(longest_run) // 2]
            is_untried &= np.abs(times_s - times_s[position]) > np.ptp(times_s) / 8
            proposed_indices = self._propose_matched_frames(position, distances, times_s, columns, seeds)
            transform = self._estimate_transform(rows[position], proposed_indices)
            if transform is not None and transform[2, :2].any():
                # Perspective also fits another moment of a turning camera, so an affine match is preferred.
                other = self._estimate_transform(
                    rows[position], self._find_similar_frame(rows[position], columns)
                )
                transform = transform if other is None or other[2, :2].any() else other
            if transform is None or any(
                geometry.compute_max_displacement(transform, self._transforms[index])
                < THRESHOLDS.max_duplicate_displacement
                for index in matrices
            ):
                failure_count += 1
                continue
            transform = self._cross_validate_transform(rows, columns, transform)
            new_index = len(self._transforms)
            self._transforms.append(transform)
            self._overlaps[new_index] = Overlap(self._suspect, self._original, transform)
            matrices[new_index] = self._overlaps[new_index].compute_distances(rows, columns)
        return matrices

    def _propose_matched_frames(
        self,
        position: int,
        distances: np.ndarray,
        times_s: np.ndarray,
        columns: np.ndarray,
        seeds: np.ndarray,
    ) -> list[int]:
        """Return original frame indices for the window's frame at `position`, most likely first.

        They come from the nearest aligned frame, the nearest seed and the most similar thumbnail.
        """
        time_s = times_s[position]
        seed = seeds[(np.abs(seeds[:, 0] - time_s) // 0.3).argmin()]
        proposed_times_s = [seed[1] + time_s - seed[0]]
        if len(aligned := np.flatnonzero(distances.min(1) < THRESHOLDS.max_coarse_distance)):
            neighbor = aligned[np.abs(aligned - position).argmin()]
            neighbor_match_s = self._original.times_s[columns[distances[neighbor].argmin()]]
            proposed_times_s.insert(0, neighbor_match_s + time_s - times_s[neighbor])
        indices = self._original.find_nearest_indices(np.array(proposed_times_s)).tolist()
        if self._max_failures == THRESHOLDS.max_registration_failures:
            # In fast motion, registration fails if the proposal is off by a frame or two.
            is_nearby = np.abs(self._original.times_s[columns] - proposed_times_s[-1]) < _THUMBNAIL_RADIUS_S
            row = int(self._suspect.find_nearest_indices(time_s))
            indices += self._find_similar_frame(row, columns[is_nearby])
        return list(dict.fromkeys(indices))

    def _find_similar_frame(self, row: int, columns: np.ndarray) -> list[int]:
        """Return the one of `columns` whose thumbnail is most like that of `row`, or none if it is empty."""
        thumbnail = _compute_thumbnail(self._suspect.read_gray_frame(row))
        return sorted(
            columns.tolist(),
            key=lambda column: compute_correlation(
                thumbnail, _compute_thumbnail(self._original.read_gray_frame(column))
            ),
        )[-1:]

    def _estimate_transform(self, row: int, proposed_indices: list[int]) -> np.ndarray | None:
        for column in proposed_indices:
            transform, ncc = register_frames(
                self._suspect.read_gray_frame(row), self._original.read_gray_frame(column)
            )
            if ncc > THRESHOLDS.min_registration_ncc:
                return self._refit_transform(row, column, transform)
        return None

    def _cross_validate_transform(
        self, rows: np.ndarray, columns: np.ndarray, transform: np.ndarray
    ) -> np.ndarray:
        """Refit `transform` on other frame pairs, and return the fit with the smallest distances.

        A transform that was fitted to a mismatched pair would otherwise confirm that pair.
        """
        if np.array_equal(transform, transform.round()):
            return transform
        rows = rows[:: max(1, len(rows) // 24)]
        distances = Overlap(self._suspect, self._original, transform).compute_distances(rows, columns)
        aligned = np.flatnonzero(distances.min(1) < THRESHOLDS.max_coarse_distance)
        if not len(aligned):
            return transform
        for position in sorted({aligned[len(aligned) * sixths // 6] for sixths in (1, 3, 5)}):
            refitted = self._refit_transform(rows[position], columns[distances[position].argmin()], transform)
            if (
                geometry.compute_max_displacement(refitted, transform)
                > THRESHOLDS.max_duplicate_displacement / 4
            ):
                new_distances = Overlap(self._suspect, self._original, refitted).compute_distances(
                    rows, columns
                )
                if np.log((new_distances.min(1) + 1e-4) / (distances.min(1) + 1e-4))[aligned].mean() < 0:
                    transform, distances = refitted, new_distances
        return transform

    def _refit_transform(self, row: int, column: int, transform: np.ndarray) -> np.ndarray:
        """Neighboring frames are tried too, because a camera pan on a mismatched pair resembles a crop."""
        _, _, refined = refine_frame_pair(
            self._suspect, self._original, (row, column), transform, _REFINEMENT_RADIUS_S
        )
        return snap_transform(refined, THRESHOLDS.max_duplicate_displacement)


def _compute_thumbnail(frame: np.ndarray) -> np.ndarray:
    return cv2.resize(frame, (10, 10), interpolation=cv2.INTER_AREA).astype(np.float32)
