"""Local search for the frame pair and transform with the highest NCC."""

import numpy as np

from forensictool.alignment.spatial import compute_ncc, refine_transform
from forensictool.media.proxy import ProxyVideo

_MAX_STEPS = 30
_MAX_NCC_DROP = 0.1  # below the best so far, which ends the search in one direction


def refine_frame_pair(
    suspect: ProxyVideo,
    original: ProxyVideo,
    initial_indices: tuple[int, int],
    transform: np.ndarray,
    radius_s: float,
) -> tuple[int, int, np.ndarray]:
    """Return the best suspect frame index, original frame index and transform near `initial_indices`.

    The original is searched within `radius_s`, and then the suspect if its frame rate is much higher.
    """
    suspect_index, original_index = initial_indices
    searches = [((0, 1), round(radius_s / original.step_s))]
    if suspect.step_s < original.step_s / 1.5:
        searches.append(((1, 0), round(original.step_s / suspect.step_s / 2)))
    for (row_step, column_step), radius in searches:
        results = []
        step_count = min(radius, _MAX_STEPS)
        for offsets in (range(step_count + 1), range(-1, -step_count - 1, -1)):
            refined = transform
            for offset in offsets:
                row, column = suspect_index + row_step * offset, original_index + column_step * offset
                if 0 <= row < len(suspect) and 0 <= column < len(original):
                    frames = suspect.read_gray_frame(row), original.read_gray_frame(column)
                    refined = refine_transform(*frames, refined, (1.5,))
                    results.append((compute_ncc(*frames, refined), row, column, refined))
                    if results[-1][0] < max(result[0] for result in results) - _MAX_NCC_DROP:
                        break
        _, suspect_index, original_index, transform = max(results, key=lambda result: result[0])
        transform = refine_transform(
            suspect.read_gray_frame(suspect_index), original.read_gray_frame(original_index), transform
        )
    return suspect_index, original_index, transform
