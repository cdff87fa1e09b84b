"""Voice activity detection with Silero VAD, whose model is a file of the silero-vad distribution."""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import onnxruntime

from forensictool.audio.decoding import SAMPLE_RATE

FRAME_SAMPLES = 256  # the model's step at 8 kHz
_CONTEXT_SAMPLES = 32  # of the previous frame, which the model reads too
_STATE_WIDTH = 128
_SEQUENCE_FRAMES = 125  # the model is recurrent, so separate sequences of this length make a batch


def compute_speech_probabilities(samples: np.ndarray) -> np.ndarray:
    """Return the probability of speech in each `FRAME_SAMPLES` of the float32 mono `samples`."""
    frame_count = len(samples) // FRAME_SAMPLES
    sequence_count = -(-frame_count // _SEQUENCE_FRAMES)
    padding = sequence_count * _SEQUENCE_FRAMES * FRAME_SAMPLES - frame_count * FRAME_SAMPLES
    padded = np.pad(samples[: frame_count * FRAME_SAMPLES], (_CONTEXT_SAMPLES, padding))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT_SAMPLES + FRAME_SAMPLES)
    sequences = frames[::FRAME_SAMPLES].reshape(sequence_count, _SEQUENCE_FRAMES, -1)
    state = np.zeros((2, sequence_count, _STATE_WIDTH), np.float32)
    probabilities = np.zeros((sequence_count, _SEQUENCE_FRAMES), np.float32)
    for step in range(min(frame_count, _SEQUENCE_FRAMES)):
        inputs = {"input": sequences[:, step].copy(), "state": state, "sr": np.array(SAMPLE_RATE, np.int64)}
        output, state = _load_session().run(None, inputs)
        probabilities[:, step] = output[:, 0]
    return probabilities.ravel()[:frame_count]


@cache
def _load_session() -> onnxruntime.InferenceSession:
    # Importing silero_vad would import torch.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
