"""Probing and opening any input file, with a specific error if that fails."""

from pathlib import Path

import av

from forensictool.errors import InputError
from forensictool.media.clip import Clip
from forensictool.media.image import DECODING_ERRORS, ImageProbe, StillImage, probe_image
from forensictool.media.image_streams import detect_sequence_demuxer
from forensictool.media.inputs import check_file
from forensictool.media.probe import Probe
from forensictool.media.video import Video
from forensictool.media.video_probe import VideoProbe, probe_video

__all__ = ["Probe", "is_media", "open_clip", "open_probed_clip", "probe_media"]


def probe_media(path: Path) -> Probe:
    """Scan the video or image at `path`, identified by its content and not its name. Raises `InputError`."""
    check_file(path)
    try:
        if demuxer := detect_sequence_demuxer(path):
            return probe_video(path, demuxer)
        return probe_image(path) or probe_video(path)
    except av.FFmpegError as error:
        raise InputError(
            "not-media", f"{path}: it is not a video or image, or its header is corrupt. Check the file."
        ) from error
    except DECODING_ERRORS as error:
        raise InputError(
            "undecodable", f"{path}: it is corrupt ({error}). Obtain a complete copy."
        ) from error


def open_probed_clip(probe: Probe, threads: int = 0, *, export_qp: bool = False) -> Clip:
    """Open the file that `probe` describes, without scanning it again.

    `threads` is the decoder's thread count; 0 uses every core. `export_qp` gives each H.264 frame its mean
    quantization parameter, which slows decoding by about 20%. Each clip records its own corrupt frames.
    """
    if isinstance(probe, VideoProbe):
        return Video(probe, threads, export_qp=export_qp)
    assert isinstance(probe, ImageProbe)
    return StillImage(probe)


def open_clip(path: Path, threads: int = 0) -> Clip:
    """Call `probe_media`, then `open_probed_clip`."""
    return open_probed_clip(probe_media(path), threads)


def is_media(path: Path) -> bool:
    """Return whether `path` is a video or image. An unreadable file counts, so that it gets an error."""
    try:
        probe_media(path)
    except InputError as error:
        return error.code in ("too-large", "unsupported") or (
            error.code == "unreadable" and not path.is_fifo()
        )
    return True
