"""Opening a file with FFmpeg so that no other file or URL is read."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import av
from av.container import InputContainer

from forensictool.media.watchdog import register_decoder_call


@contextmanager
def open_container(path: Path, demuxer: str | None = None) -> Iterator[InputContainer]:
    """Open `path` with the FFmpeg format named `demuxer`, or with the one detected from its content."""
    # A file object made from a descriptor has no name for FFmpeg to read as a URL or pattern,
    # and the empty whitelist stops playlists and concat scripts from opening other files.
    with (
        os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as file,
        ExitStack() as stack,
    ):
        with register_decoder_call():
            options = {"protocol_whitelist": "none"}
            container = stack.enter_context(av.open(file, "r", demuxer, container_options=options))
        yield container


def read_packets(container: InputContainer, stream: av.stream.Stream) -> Iterator[av.Packet]:
    """Yield the non-empty packets of `stream`, up to the end of the file or the first demuxing error."""
    with suppress(av.FFmpegError):
        remaining = container.demux(stream)
        while True:
            with register_decoder_call():
                packet = next(remaining, None)
            if packet is None:
                return
            if packet.size:
                yield packet
