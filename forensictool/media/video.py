"""Decoding video by timestamp, and rendering it as a player does."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial

import av
import cv2
import numpy as np
from av.sidedata.encparams import VideoEncParams
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import VideoReformatter

from forensictool.errors import InputError
from forensictool.media import color
from forensictool.media.clip import Clip, Frame, Size
from forensictool.media.container import open_container, read_packets
from forensictool.media.decoding import DecodedFrame, decode_packets
from forensictool.media.video_probe import VideoProbe, get_video_stream, is_valid_crop, limit_decoded_pixels
from forensictool.media.watchdog import register_decoder_call

_MIN_SEEK_FRAMES = 16  # a seek flushes the decoder's pipeline, so a shorter skip is faster to decode
_MAX_SEQUENTIAL_STRIDE = 60  # in frames; at a larger stride most requested frames are reached by seeking
_MAX_DECODER_THREADS = 16
_MAX_PIXELS_IN_FLIGHT = 35_000_000
_MIN_SIDE_TO_SKIP_LOOP_FILTER = 700


class Video(Clip):
    """A video that is decoded with `threads` threads (0 for every core). `read_frames` opens the file."""

    probe: VideoProbe

    def __init__(self, probe: VideoProbe, threads: int = 0, *, export_qp: bool = False) -> None:
        super().__init__(probe)
        self._thread_count = threads
        self._export_qp = export_qp
        self._resources = ExitStack()
        self._scalers: dict[tuple[int, Size, str], VideoReformatter] = {}
        # The `skip_loop_filter` of the open decoder once it is ready to seek, and None until then.
        self._seekable_mode: bool | None = None

    def close(self) -> None:
        self._seekable_mode = None
        self._resources.close()

    def read_frames(self, frame_indices: Iterable[int], *, skip_loop_filter: bool = False) -> Iterator[Frame]:
        requested = np.unique(np.fromiter(frame_indices, int))
        is_sequential = len(requested) > 1 and float(np.median(np.diff(requested))) < _MAX_SEQUENTIAL_STRIDE
        position = 0
        while position < len(requested):
            position_at_seek = position
            self._seek_to_frame(int(requested[position]), is_sequential, skip_loop_filter)
            for index, decoded in self._decode_indexed_frames(requested):
                while position < len(requested) and requested[position] < index:
                    self._corrupt_indices.add(int(requested[position]))
                    position += 1
                if position < len(requested) and requested[position] == index:
                    position += 1
                    if decoded.is_corrupt:
                        self._corrupt_indices.add(index)
                    yield self._build_frame(index, decoded)
                if position == len(requested):
                    return
                next_keyframe = self._find_keyframe(requested[position])
                if position > position_at_seek and next_keyframe > index + _MIN_SEEK_FRAMES:
                    break
            else:
                self._corrupt_indices.update(requested[position:].tolist())
                return

    def _build_frame(self, index: int, decoded: DecodedFrame) -> Frame:
        qp = _compute_mean_qp(decoded.source) if self._export_qp else None
        # `render` may run several times and on several threads, so the frame is modified only here.
        frame = decoded.progressive
        if any(crop := self.probe.crop) and is_valid_crop(crop, frame):
            frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = crop
            frame.apply_cropping(unaligned=True)
        color.check_color_matrix(self.path, frame)
        custom_matrix = color.detach_custom_matrix(frame)
        render = partial(self._render_frame, frame, custom_matrix)
        luma_matrix = None if custom_matrix else color.get_luma_matrix(frame)
        render_luma = partial(self._render_luma, frame) if luma_matrix else None
        time_s = float(self.times_s[index])
        return Frame(index, time_s, decoded.is_corrupt, render, qp, render_luma, luma_matrix)

    def _render_luma(self, frame: av.VideoFrame, size: Size) -> np.ndarray:
        scaler = self._scalers.setdefault((threading.get_ident(), size, "luma"), VideoReformatter())
        coded_size = size[::-1] if self.probe.orientation.is_transposed else size
        return self._orient_image(color.convert_to_luma(frame, coded_size, scaler))

    def _render_frame(self, frame: av.VideoFrame, custom_matrix: int | None, size: Size) -> np.ndarray:
        orientation = self.probe.orientation
        scaler = self._scalers.setdefault((threading.get_ident(), size, "rgb"), VideoReformatter())
        try:
            rgb = color.convert_to_rgb(
                frame, size[::-1] if orientation.is_transposed else size, scaler, custom_matrix
            )
        except av.FFmpegError as error:
            raise InputError(
                "undecodable",
                f"{self.path}: its {frame.format.name} frames cannot be converted to RGB ({error.strerror}). "
                "Analyse a copy converted to yuv420p and BT.709.",
            ) from error
        return self._orient_image(rgb)

    def _orient_image(self, image: np.ndarray) -> np.ndarray:
        orientation = self.probe.orientation
        if orientation.is_transposed:
            image = cv2.transpose(image)
        if orientation.flip_code is not None:
            image = cv2.flip(image, orientation.flip_code)
        return np.ascontiguousarray(image)  # dlib silently misreads padded rows

    def _find_keyframe(self, frame_index: int) -> int:
        """Return the index of the last keyframe at or before `frame_index`."""
        keyframes = self.probe.keyframe_indices
        return int(keyframes[np.searchsorted(keyframes, frame_index, "right") - 1])

    def _choose_thread_count(self, is_sequential: bool) -> int:
        """Frame threads block on each other, so a core needs several. A seek discards their work."""
        if not is_sequential or self._thread_count < 2:
            return self._thread_count
        max_frames_in_flight = _MAX_PIXELS_IN_FLIGHT // (self.size[0] * self.size[1])
        return max(
            self._thread_count, min(6 * self._thread_count, max_frames_in_flight, _MAX_DECODER_THREADS)
        )

    def _open_decoder(self, is_sequential: bool, skip_loop_filter: bool) -> None:
        self.close()
        try:
            self._container = self._resources.enter_context(open_container(self.path, self.probe.demuxer))
            stream = get_video_stream(self._container, self.probe.video_stream_index)
        except (av.FFmpegError, OSError, ValueError) as error:
            raise InputError(
                "unreadable", f"{self.path}: it could not be reopened ({error}). Check its drive."
            ) from error
        self._stream = stream
        limit_decoded_pixels(stream)
        stream.cctx.thread_type = "AUTO"
        stream.cctx.thread_count = self._choose_thread_count(is_sequential)
        if self._export_qp and stream.cctx.name == "h264":
            stream.cctx.options["export_side_data"] = "venc_params"
            # With frame threads, FFmpeg copies a frame's QPs before it has decoded them all.
            stream.cctx.thread_type = "SLICE"
        if skip_loop_filter and min(self.size) >= _MIN_SIDE_TO_SKIP_LOOP_FILTER:
            stream.cctx.options["skip_loop_filter"] = "all"

    def _seek_to_frame(self, frame_index: int, is_sequential: bool, skip_loop_filter: bool) -> None:
        keyframe = self._find_keyframe(frame_index)
        needs_new_decoder = keyframe == 0 or self._seekable_mode != skip_loop_filter
        if needs_new_decoder:
            self._open_decoder(is_sequential, skip_loop_filter)
        if keyframe > 0 and self.probe.pts is not None:
            if needs_new_decoder:
                # Old x264 streams decode incorrectly after a seek unless their first frame was decoded.
                next(decode_packets(self._stream.cctx, read_packets(self._container, self._stream)), None)
            with register_decoder_call():
                self._container.seek(int(self.probe.pts[keyframe]), stream=self._stream)
            self._seekable_mode = skip_loop_filter

    def _decode_indexed_frames(self, requested: np.ndarray) -> Iterator[tuple[int, DecodedFrame]]:
        """Decode from the current position. Non-reference frames not in `requested` may be skipped."""
        all_pts = self.probe.pts
        decode_stream = partial(
            decode_packets, self._stream.cctx, read_packets(self._container, self._stream)
        )
        if all_pts is None:
            yield from zip(range(len(self)), decode_stream(), strict=False)
            return

        def is_requested(packet: av.Packet) -> bool:
            index = all_pts.searchsorted(packet.pts or 0)
            return bool(requested.take(requested.searchsorted(index), mode="clip") == index)

        # Only these decoders are known to apply `skip_frame` to exactly the packet it is set for.
        can_skip = self.media.codec in ("h264", "hevc")
        for decoded in decode_stream(is_requested) if can_skip else decode_stream():
            if (pts := decoded.source.pts) is not None and all_pts[0] <= pts <= all_pts[-1]:
                yield int(all_pts.searchsorted(pts)), decoded


def _compute_mean_qp(frame: av.VideoFrame) -> float | None:
    parameters = frame.side_data.get(SideDataType.VIDEO_ENC_PARAMS)
    if not isinstance(parameters, VideoEncParams):
        return None
    # `qp_map` fails when the coded frame is a macroblock larger than the displayed one, as when interlaced.
    deltas = [parameters.block_params(block).delta_qp for block in range(parameters.nb_blocks)]
    extra_bits = frame.format.components[0].bits - 8  # each shifts the QP scale by 6
    return parameters.qp + sum(deltas) / max(1, len(deltas)) - 6 * extra_bits
