"""The result of `localize` for a suspect that keeps the original's motion, and none of its pixels."""

import numpy as np

from forensictool.alignment.redraws import confirm_redraw, find_redraw, is_unregistrable
from forensictool.alignment.segments import build_linear_segment
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.analyses.context import JobContext
from forensictool.media.clip import Clip
from forensictool.media.proxy import build_analysis_proxy
from forensictool.records import Box, Localization, Match, Region

_FPS = 30
_MARGIN_S = 3.0  # of the original that is decoded on either side of the expected span


def localize_redraw(
    context: JobContext, suspect: Clip, original: Clip, match: Match | None
) -> Localization | None:
    """Return `altered` with a whole-frame region if a pair that could not be aligned is a redraw.

    Without a `match` from `trace`, the clips must start at about the same moment.
    """
    thresholds = VERIFICATION_THRESHOLDS
    spans_s = [segment.original_s for segment in match.segments] if match else [(0, suspect.duration_s)]
    proxies = (
        context.get_proxy(suspect, _FPS),
        build_analysis_proxy(
            original, _FPS, [(min(span) - _MARGIN_S, max(span) + _MARGIN_S) for span in spans_s]
        ),
    )
    if match:
        segments = (
            build_linear_segment(*proxies, item.suspect_s, item.original_s, None) for item in match.segments
        )
        has_audio = match.confirmed_by == "audio"
        min_flow = thresholds.min_audio_redraw_flow if has_audio else thresholds.min_redraw_flow
        redraw = confirm_redraw([segment for segment in segments if segment], min_flow)
    else:
        redraw = find_redraw(*proxies, np.zeros((1, 3)))
    if not redraw or not all(map(is_unregistrable, redraw.segments)):
        return None
    regions = tuple(
        Region(
            "other", segment.suspect_s, Box(0, 0, *suspect.size), segment.record.suspect_frames, segment.view
        )
        for segment in redraw.segments
    )
    records = tuple(segment.record for segment in redraw.segments)
    return Localization(
        file=suspect.path, outcome="altered", regions=regions, segments=records, view=regions[0].view
    )
