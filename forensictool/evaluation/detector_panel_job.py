"""The `detect` job for one panel of a file. Worker processes import this module, so it avoids torch."""

from dataclasses import dataclass
from pathlib import Path

from forensictool.analyses.context import JobContext
from forensictool.analyses.detect import DetectJob
from forensictool.datasets.example import WHOLE_FILE, Panel
from forensictool.datasets.panel_clip import select_panel
from forensictool.media.clip import Clip
from forensictool.records import Detection


@dataclass(frozen=True)
class PanelDetectJob(DetectJob):
    """The boxes, frame indices and times of its result are relative to `panel`."""

    assesses_frames: bool = False  # the measured outcomes are those of the face detector alone
    panel: Panel = WHOLE_FILE

    def execute_job(self, thread_count: int) -> Detection:
        return self.compute_result(_PanelContext(thread_count, self.panel))


class _PanelContext(JobContext):
    def __init__(self, thread_count: int, panel: Panel) -> None:
        super().__init__(thread_count)
        self._panel = panel

    def open_decoder(self, path: Path, *, export_qp: bool = False) -> Clip:
        return select_panel(super().open_decoder(path, export_qp=export_qp), self._panel)
