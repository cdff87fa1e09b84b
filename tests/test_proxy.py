import ctypes
import platform
from pathlib import Path

import pytest
from synthetic_case import write_video

from forensictool.media.opening import open_clip
from forensictool.media.proxy import build_index_proxy

M_PERTURB = -6  # mallopt parameter: the byte that glibc fills allocated and freed memory with


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's mallopt")
def test_index_proxy_does_not_depend_on_uninitialised_memory(original_frames):
    path = write_video(Path("clip.mp4"), original_frames[:50, ::2, ::2])
    libc = ctypes.CDLL(None)

    def encode_proxy(fill_byte):
        libc.mallopt(M_PERTURB, fill_byte)
        try:
            with open_clip(path) as clip:
                return b"".join(build_index_proxy(clip).chunks)
        finally:
            libc.mallopt(M_PERTURB, 0)

    assert len({encode_proxy(fill_byte) for fill_byte in (0, 1, 77, 200)}) == 1
