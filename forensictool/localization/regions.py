"""Tracking connected components over time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from forensictool.localization.components import Confidence, ConnectedComponent, extract_components
from forensictool.localization.frame_pairs import FramePair
from forensictool.localization.segmentation import SegmentedFrame
from forensictool.localization.thresholds import THRESHOLDS


class TrackSample(NamedTuple):
    """One component of a track, with its frame pair."""

    rank_key: tuple[float, ...]
    pair: FramePair
    component: ConnectedComponent


@dataclass(eq=False)
class RegionTrack:
    """The components of one changed region, in frame order."""

    min_frames: int  # in which it must be detected to count as persistent
    representative: TrackSample  # the one that a report shows
    components: list[ConnectedComponent]
    samples: list[TrackSample] = field(default_factory=list)  # others, spread over time, to classify it in
    _sampled_count: int = 0  # of components, when the last sample was taken

    def select_components(self, confidence: Confidence) -> list[ConnectedComponent]:
        """Return the components that reach `confidence`, by persistence or in a single frame."""
        persistent = [item for item in self.components if item.persistent_confidence >= confidence]
        if len({item.frame_index for item in persistent}) >= self.min_frames:
            return persistent
        return [item for item in persistent if item.transient_confidence >= confidence]

    def add_component(self, component: ConnectedComponent, pair: FramePair) -> None:
        # An unstable component may come from a mismatched frame, such as a truncated file's last.
        is_stable = any(component.box.compute_iou(recent.box) > 0.5 for recent in self.components[-3:])
        self.components.append(component)
        candidate = _rank_component(component, pair, is_stable)
        self.representative = max(self.representative, candidate, key=lambda item: item.rank_key)
        # Doubling the interval spreads a fixed number of samples over a track of any length.
        is_due = not self.samples or len(self.components) >= 2 * self._sampled_count
        if is_due and is_stable and component.persistent_confidence == Confidence.HIGH:
            self.samples, self._sampled_count = [*self.samples[-1:], candidate], len(self.components)

    def merge_track(self, other: RegionTrack) -> None:
        self.components = sorted(self.components + other.components, key=lambda item: item.frame_index)
        self.representative = max(self.representative, other.representative, key=lambda item: item.rank_key)

    def overlaps_component(self, component: ConnectedComponent) -> bool:
        box = component.box
        return any(
            box.compute_intersection_area(recent.box)
            > THRESHOLDS.min_association_overlap * min(box.area, recent.box.area)
            for recent in self.components[-THRESHOLDS.association_history :]
        )


def track_regions(
    frames: Iterable[SegmentedFrame], frame_interval_s: float, frame_count: int
) -> Iterator[RegionTrack]:
    """Yield each track as soon as it ends.

    `frame_interval_s` and `frame_count` are the suspect's; the interval is 0 for a still image.
    """
    min_frames, max_gap_frames = 1, 1.0
    if frame_interval_s:
        min_frames = min(max(2, round(THRESHOLDS.lasting_s / frame_interval_s)), -(-frame_count // 2))
        max_gap_frames = max(1, THRESHOLDS.max_track_gap_s / frame_interval_s)
    active: list[RegionTrack] = []
    for frame in frames:
        ended = [
            track
            for track in active
            if frame.pair.frame_index - track.components[-1].frame_index > max_gap_frames
        ]
        yield from ended
        active = [track for track in active if track not in ended]
        for component in extract_components(frame):
            overlapping = [track for track in active if track.overlaps_component(component)]
            if not overlapping:
                active.append(
                    RegionTrack(min_frames, _rank_component(component, frame.pair, False), [component])
                )
                continue
            track, *others = overlapping
            for other in others:
                track.merge_track(other)
                active.remove(other)
            track.add_component(component, frame.pair)
    yield from active


def _rank_component(component: ConnectedComponent, pair: FramePair, is_stable: bool) -> TrackSample:
    rank_key = component.persistent_confidence, is_stable, component.transient_confidence, component.box.area
    return TrackSample(rank_key, pair, component)
