"""Tracking the benign models from frame to frame.

The models of the previous frame are tried first. Each is refitted only when the residual rises, while it
keeps changing, or periodically, so an unchanged copy costs little.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.localization.color_model import IDENTITY_COLORS, ColorModel
from forensictool.localization.frame_mixing import FrameMix, find_motion, fit_frame_mix
from forensictool.localization.native import Explanation, FrameSizes, OriginalFrame
from forensictool.localization.padding import Padding, find_padding
from forensictool.localization.photometric import ColorFitter
from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.warp_tracking import WarpSearch
from forensictool.localization.warping import Warp
from forensictool.media.clip import Frame

_REFIT_INTERVAL_FRAMES = 16
_COLOR_REFIT_INTERVAL_FRAMES = 4  # of a recolored clip, in which new colors may appear
_SEARCH_INTERVAL_FRAMES = 64  # between searches for a lens, a frame offset or another kind of color model
_FIRST_SEARCH_FRAMES = (0, 16)  # the first frame may be in a fade
_MOVING_FRAMES = 3  # refitted one by one after the warp changes
_MAX_SEED_DRIFT = 0.04  # of the original's side, before the alignment's transform is tried again
_NOISE_FLOOR = 1.5**2  # squared intensity, below which a fit is no better
_LOG_ERRORS = np.log(np.arange(256) ** 2 + _NOISE_FLOOR).astype(np.float32)
_MIN_FIELD_WEIGHT = 0.3  # of each of two blended frames that may be fields
_MIN_ORDER_DIFFERENCE = 5  # intensity, of a pixel that shows whether grading preceded mixing


class _Fit:
    """An explanation of `small_suspect`, which is RGB at half the working size, and its lazy results."""

    def __init__(self, explanation: Explanation, small_suspect: np.ndarray) -> None:
        self.explanation, self.small_suspect = explanation, small_suspect
        self.valid_mask = explanation.get_valid_mask(geometry.get_image_size(small_suspect))

    def replace_explanation(self, explanation: Explanation) -> _Fit:
        fit = _Fit(explanation, self.small_suspect)
        if (explanation.mix, explanation.warp) == (self.explanation.mix, self.explanation.warp):
            fit.registered = self.registered
        return fit

    @cached_property
    def registered(self) -> np.ndarray:
        return self.explanation.render_registered()

    @cached_property
    def cost(self) -> float:
        """The mean log residual."""
        converted = self.explanation.colors.convert_colors(_halve_image(self.registered))
        costs = cv2.LUT(cv2.absdiff(self.small_suspect, converted), _LOG_ERRORS)
        return sum(cv2.mean(costs, None if self.valid_mask is None else self.valid_mask.view(np.uint8))) / 3


class ModelTracker:
    """Explains the frames of one suspect, in order."""

    def __init__(self, sizes: FrameSizes) -> None:
        self._sizes = sizes
        self._previous: Explanation | None = None
        self._frame_count = 0  # since the last discontinuity
        self._stable_count = 0  # frames since the warp last changed
        self._baseline_cost = self._registration_cost = np.inf
        self._thumbnails: dict[tuple[int, Warp, ColorModel], np.ndarray] = {}

    def explain_frame(
        self,
        frame: Frame,
        suspect: np.ndarray,
        originals: Mapping[int, OriginalFrame],
        matched_index: int,
        seed: np.ndarray,
        is_discontinuous: bool,
    ) -> tuple[Explanation, np.ndarray]:
        """Return the explanation of `frame`, and its registered original in the suspect's colors.

        `suspect` is `frame` as RGB at the working size. `originals` are consecutive frames around
        `matched_index`, and `seed` is the alignment's transform, which has jumped if `is_discontinuous`.
        """
        self._frame_count = count = 0 if is_discontinuous else self._frame_count + 1
        self._stable_count += 1
        is_search_due = count in _FIRST_SEARCH_FRAMES or count % _SEARCH_INTERVAL_FRAMES == 0
        is_refit_due = count % _REFIT_INTERVAL_FRAMES == 0
        max_cost = self._baseline_cost + THRESHOLDS.max_cost_rise

        fit = _Fit(
            self._predict_explanation(frame, originals, FrameMix((matched_index,)), seed),
            _halve_image(suspect),
        )
        is_moving = self._stable_count <= _MOVING_FRAMES and not fit.explanation.warp.is_rigid
        if not is_moving:
            fit = self._fit_mix(fit, matched_index)
        if is_moving or is_refit_due or fit.cost > max_cost:
            fit = self._fit_warp(fit, suspect, matched_index, seed, is_search_due, is_moving)
            padding = find_padding(suspect, fit.registered, fit.explanation.padding)
            if padding != fit.explanation.padding:
                fit = self._fit_mix(
                    fit.replace_explanation(replace(fit.explanation, padding=padding)), matched_index
                )

        colors, has_risen = fit.explanation.colors, fit.cost > max_cost
        if (
            is_refit_due
            or has_risen
            or (not colors.luma_adjustment and count % _COLOR_REFIT_INTERVAL_FRAMES == 0)
        ):
            fitter = ColorFitter(_halve_image(fit.registered)[None], fit.small_suspect[None], fit.valid_mask)
            refitted = (
                fitter.select_model(colors) if is_search_due else fitter.update_model(colors, has_risen)
            )
            if refitted is not colors:
                fit = fit.replace_explanation(replace(fit.explanation, colors=refitted))
                fit = self._fit_mix(fit, matched_index) if is_search_due or has_risen else fit
        if is_refit_due or has_risen:
            self._baseline_cost = fit.cost
        else:  # gradually, because after a keyframe's low cost every other frame would be a rise
            self._baseline_cost -= max(0.0, self._baseline_cost - fit.cost) / 4

        if len(weights := fit.explanation.mix.weights) == 2 and min(weights) > _MIN_FIELD_WEIGHT:
            fit = fit.replace_explanation(fit.explanation.fit_fields())
        self._previous = fit.explanation
        return _choose_grading_order(fit, suspect)

    def compute_motion_mask(self) -> np.ndarray:
        """Return the bool mask, at half the working size, of the original's motion near the latest frame."""
        is_moving = find_motion(self._thumbnails.values())
        return cv2.dilate(is_moving.view(np.uint8), np.ones((5, 5), np.uint8)) > 0

    def _predict_explanation(
        self, frame: Frame, originals: Mapping[int, OriginalFrame], mix: FrameMix, seed: np.ndarray
    ) -> Explanation:
        if self._previous:
            return replace(self._previous, suspect=frame, originals=originals, mix=mix)
        warp = Warp(seed)
        source_size = warp.compute_source_size(self._sizes.original, self._sizes.working)
        return Explanation(frame, originals, self._sizes, source_size, mix, warp, IDENTITY_COLORS, Padding())

    def _fit_mix(self, fit: _Fit, matched_index: int) -> _Fit:
        explanation, size = fit.explanation, geometry.get_image_size(fit.small_suspect)
        warp = explanation.warp
        colors = IDENTITY_COLORS if explanation.colors.luma_adjustment else explanation.colors
        cached, self._thumbnails = self._thumbnails, {}
        for index, original in explanation.originals.items():
            if (thumbnail := cached.get((index, warp, colors))) is None:
                source = _halve_image(original.get_rgb(explanation.source_size))
                converted = colors.convert_colors(warp.warp_image(source, size, cv2.INTER_LINEAR))
                thumbnail = cv2.cvtColor(converted, cv2.COLOR_RGB2GRAY)
            self._thumbnails[index, warp, colors] = thumbnail
        candidates = dict(zip(explanation.originals, self._thumbnails.values(), strict=True))
        gray = cv2.cvtColor(fit.small_suspect, cv2.COLOR_RGB2GRAY)
        mix = fit_frame_mix(gray, candidates, matched_index, fit.valid_mask)
        return fit if mix == explanation.mix else _Fit(replace(explanation, mix=mix), fit.small_suspect)

    def _fit_warp(
        self,
        fit: _Fit,
        suspect: np.ndarray,
        matched_index: int,
        seed: np.ndarray,
        is_search_due: bool,
        needs_mix: bool,
    ) -> _Fit:
        """Return `fit` with a refitted warp, if that is clearly better, and with the mix for that warp."""
        initial, matched = fit.explanation, FrameMix((matched_index,))
        search = WarpSearch(initial, suspect)
        # Under a stale warp, a neighboring frame can imitate the motion of the crop.
        for mix in dict.fromkeys([initial.mix, matched]):
            search.try_warp(mix, initial.warp)
        max_cost = self._registration_cost + THRESHOLDS.max_registration_cost_rise
        if search.cost > max_cost:
            search.try_distant_warp(matched, initial.warp)
        # `max_cost` follows the latest fit, so it cannot show that the warp has gradually been lost.
        has_left_seed = geometry.compute_max_displacement(search.best.warp.transform, seed) > _MAX_SEED_DRIFT
        if self._frame_count == 0 or search.cost > max_cost or has_left_seed:
            search.try_distant_warp(matched, Warp(seed))
        search.try_rigid_warp()
        if is_search_due:
            search.try_lens(matched)
        if is_search_due or search.cost > max_cost:
            search.try_neighbors()
        if needs_mix or search.best.warp is not initial.warp:
            fit = self._fit_mix(_Fit(search.best, fit.small_suspect), matched_index)
            if fit.explanation.mix != search.best.mix:
                search.restart_from(fit.explanation)
                search.try_warp(search.best.mix, search.best.warp)
        else:
            search.restart_from(initial)
        if is_search_due and search.best.warp.lens is not None:  # now against the right frames
            search.try_warp(search.best.mix, search.best.warp, (2, 1), with_lens=True)
            # A lens belongs to the whole clip, and one frame with little texture at its edges hides it.
            is_new_lens = initial.warp.lens is None
            search.try_affine_warp(THRESHOLDS.min_lens_gain if is_new_lens else THRESHOLDS.min_warp_gain)
        search.try_rigid_warp()
        self._registration_cost = search.cost
        if search.best.warp is not initial.warp:
            self._stable_count = 0
        return fit if search.best is fit.explanation else _Fit(search.best, fit.small_suspect)


def _choose_grading_order(fit: _Fit, suspect: np.ndarray) -> tuple[Explanation, np.ndarray]:
    """Return the explanation that grades before or after mixing, whichever fits `suspect`, and its image."""
    after = fit.explanation, fit.explanation.render_converted(suspect, fit.registered)
    if len(fit.explanation.mix.weights) == 1 or fit.explanation.colors.luma_adjustment:
        return after
    reordered = replace(fit.explanation, is_graded_before_mixing=True)
    before = reordered, reordered.render_converted(suspect)
    is_telling = cv2.absdiff(after[1], before[1]) > _MIN_ORDER_DIFFERENCE
    return min(after, before, key=lambda option: int(cv2.absdiff(option[1], suspect)[is_telling].sum()))


def _halve_image(image: np.ndarray) -> np.ndarray:
    """Bilinear interpolation at half the size averages 2×2 pixels, and is fast for odd sizes too."""
    return cv2.resize(image, (max(1, image.shape[1] // 2), max(1, image.shape[0] // 2)))
