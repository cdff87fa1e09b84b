"""Tracking the warp through zooms, pans and stabilization."""

from dataclasses import replace

import cv2
import numpy as np

from forensictool.alignment.spatial import snap_transform
from forensictool.localization.frame_mixing import FrameMix
from forensictool.localization.native import Explanation
from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.registration import Registrar
from forensictool.localization.warping import Warp, make_point_grid
from forensictool.media.clip import Size

_COARSE_SIGMAS = (4, 2, 1)
_AFFINE_GRID_STRIDE = 32  # pixels
_MAX_SOURCE_RESCALE = 0.08  # relative change of scale, before the originals are rendered at another size
_MAX_SNAP_DISPLACEMENT = 0.01  # of the original's side


class WarpSearch:
    """Tries warps for one frame. `best` is the explanation with the lowest registration `cost` so far."""

    def __init__(self, initial: Explanation, suspect: np.ndarray) -> None:
        """`suspect` is the frame of `initial`, as RGB at the working size."""
        self._registrar = Registrar(cv2.cvtColor(suspect, cv2.COLOR_RGB2GRAY))
        self._sources: dict[tuple[FrameMix, Size], np.ndarray] = {}
        self.restart_from(initial)

    def restart_from(self, explanation: Explanation) -> None:
        """Make `explanation` the best so far, whatever its cost."""
        self.best = explanation
        self.cost = self._registrar.compute_cost(self._get_source(explanation), explanation.warp)

    def try_warp(
        self,
        mix: FrameMix,
        initial: Warp,
        sigmas: tuple[float, ...] = (1,),
        min_gain: float = THRESHOLDS.min_warp_gain,
        *,
        with_lens: bool = False,
    ) -> None:
        """Refine `initial` against `mix` at each of `sigmas`, and keep it if it gains `min_gain`."""
        candidate = _replace_warp(replace(self.best, mix=mix), initial)
        source = self._get_source(candidate)
        warp = self._registrar.refine_warp(source, initial, sigmas, with_lens=with_lens)
        if self.best.warp.is_rigid:
            min_gain = max(min_gain, THRESHOLDS.min_rigid_warp_gain)
        if (cost := self._registrar.compute_cost(source, warp)) < self.cost - min_gain:
            self.best, self.cost = _replace_warp(candidate, warp), cost

    def try_distant_warp(self, mix: FrameMix, initial: Warp) -> None:
        """Like `try_warp`, for an `initial` warp that may be several pixels off."""
        self.try_warp(mix, initial, _COARSE_SIGMAS)

    def try_neighbors(self) -> None:
        """Try the adjacent original frames, since the warp may have absorbed the camera's motion to one."""
        best = self.best
        for index in (best.mix.dominant_index - 1, best.mix.dominant_index + 1):
            if index in best.originals and not best.warp.is_rigid:
                self.try_warp(FrameMix((index,)), best.warp, (2, 1), THRESHOLDS.min_rigid_warp_gain)

    def try_lens(self, mix: FrameMix) -> None:
        """Try perspective and lens distortion."""
        self.try_warp(mix, self.best.warp, _COARSE_SIGMAS, THRESHOLDS.min_lens_gain, with_lens=True)

    def try_affine_warp(self, max_cost_rise: float) -> None:
        """Prefer an affine warp whose cost is at most `max_cost_rise` above the lens distortion's."""
        sizes = self.best.sizes
        points = make_point_grid(sizes.working, _AFFINE_GRID_STRIDE)
        # The only pixel of a 1×1 source is centered on 0, so the offset gives normalized coordinates.
        mapped = self.best.warp.map_points(points, sizes.working, (1, 1)).reshape(-1, 2) + 0.5
        normalized = (points.reshape(-1, 2) + 0.5) / sizes.working
        coefficients = np.linalg.lstsq(np.column_stack([normalized, np.ones(len(mapped))]), mapped)[0]
        affine = Warp(np.vstack([coefficients.T, [0, 0, 1]]))
        self.try_warp(self.best.mix, affine, (2, 1), -max_cost_rise)

    def try_rigid_warp(self) -> None:
        """Prefer an identity, a mirror or a 90° rotation that fits nearly as well."""
        warp = self.best.warp
        if (
            not warp.is_rigid
            and (rigid := Warp(snap_transform(warp.transform, _MAX_SNAP_DISPLACEMENT))).is_rigid
        ):
            self.try_warp(self.best.mix, rigid, (), -THRESHOLDS.min_rigid_warp_gain)

    def _get_source(self, explanation: Explanation) -> np.ndarray:
        mix, size = key = explanation.mix, explanation.source_size
        if key not in self._sources:
            blended = mix.blend_frames(lambda index: explanation.originals[index].get_rgb(size))
            self._sources[key] = cv2.cvtColor(blended, cv2.COLOR_RGB2GRAY)
        return self._sources[key]


def _replace_warp(explanation: Explanation, warp: Warp) -> Explanation:
    """Return `explanation` under `warp`. The source size is kept if close, to reuse rendered frames."""
    size = warp.compute_source_size(explanation.sizes.original, explanation.sizes.working)
    is_rescaled = np.abs(np.log(np.divide(size, explanation.source_size))).max() > _MAX_SOURCE_RESCALE
    return replace(
        explanation, warp=warp, source_size=size if is_rescaled or warp.is_rigid else explanation.source_size
    )
