"""Random access to frames without a seek for each."""

from collections import deque
from collections.abc import Iterator

from forensictool.media.clip import Clip, Frame

_BUFFER_FRAMES = 24
_MAX_FORWARD_DECODE_FRAMES = 300  # a frame further ahead is reached by seeking


class BufferedFrameReader:
    """Reads `clip` sequentially and buffers the most recent frames."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self._buffer: deque[Frame] = deque(maxlen=_BUFFER_FRAMES)
        self._frames: Iterator[Frame] = iter(())

    def read_frame(self, frame_index: int) -> Frame | None:
        """Return the frame at `frame_index`, or None if it is corrupt or cannot be decoded."""
        buffer = self._buffer
        if not buffer or not buffer[0].index <= frame_index <= buffer[-1].index + _MAX_FORWARD_DECODE_FRAMES:
            # Starting early also serves the next requests if they run backwards.
            self._frames = self._clip.read_frames(
                range(max(0, frame_index - _BUFFER_FRAMES + 1), len(self._clip))
            )
            buffer.clear()
        while (not buffer or buffer[-1].index < frame_index) and (frame := next(self._frames, None)):
            buffer.append(frame)
        return next((frame for frame in buffer if frame.index == frame_index and not frame.is_corrupt), None)
