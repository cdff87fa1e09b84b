"""Inference of dlib's MMOD face detector with NumPy.

dlib's wheels are built without BLAS, so its own convolutions take several times as long.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forensictool.detection.faces.crop import make_square_box
from forensictool.records import Box

# The output channels, kernel size and stride of each convolution. Only those of stride 1 are padded.
_LAYER_SHAPES = (16, 5, 2), (32, 5, 2), (32, 5, 2), (45, 5, 1), (45, 5, 1), (45, 5, 1), (1, 9, 1)
_OUTPUT_STRIDE, _OUTPUT_OFFSET = 8, 14  # output cell i is centred on input pixel 8 × i + 14
_BATCH_NORM_EPSILON = 1e-4
_MEAN_RGB, _INTENSITY_SCALE = np.array([122.782, 117.001, 104.298], np.float32), 256
_WINDOW_SIDE = 80  # pixels of a detection, at its pyramid level
_PYRAMID_RATIO = 5 / 6
# dlib tiles all levels into one image. With less padding, a face near the border scores lower than there.
_LEVEL_PADDING = 27
_MIN_LEVEL_SIDE = _WINDOW_SIDE // 2
_MAX_IOU = 0.338  # of two detections that are both kept


class _Convolution(NamedTuple):
    weights: np.ndarray  # (kernel_size, kernel_size × input_channels, output_channels)
    bias: np.ndarray  # (output_channels,)
    stride: int


class MmodDetector:
    """The network in dlib's file `mmod_human_face_detector.dat`. Threads can share an instance."""

    def __init__(self, model_path: Path) -> None:
        self._layers = list(_parse_layers(model_path.read_bytes()))

    def detect_faces(self, rgb: np.ndarray, min_confidence: float) -> list[tuple[Box, float]]:
        """Return the square box and the confidence of each face in `rgb`, most confident first.

        `rgb` is (height, width, 3) uint8. Faces from about 80 pixels wide are detected.
        """
        candidates: list[tuple[Box, float]] = []
        level = (rgb.astype(np.float32) - _MEAN_RGB) / _INTENSITY_SCALE
        while min(level.shape[:2]) >= _MIN_LEVEL_SIDE:
            confidences = self._compute_confidences(level)
            scale_y, scale_x = np.divide(rgb.shape[:2], level.shape[:2]).tolist()
            for row, column in np.argwhere(confidences >= min_confidence).tolist():
                x, y = (_OUTPUT_STRIDE * cell + _OUTPUT_OFFSET - _LEVEL_PADDING for cell in (column, row))
                box = make_square_box((x * scale_x, y * scale_y), _WINDOW_SIDE * (scale_x + scale_y) / 2)
                candidates.append((box, float(confidences[row, column])))
            level = cv2.resize(level, None, fx=_PYRAMID_RATIO, fy=_PYRAMID_RATIO)
        detections: list[tuple[Box, float]] = []
        for box, confidence in sorted(candidates, key=lambda candidate: -candidate[1]):
            if all(box.compute_iou(kept_box) <= _MAX_IOU for kept_box, _ in detections):
                detections.append((box, confidence))
        return detections

    def _compute_confidences(self, level: np.ndarray) -> np.ndarray:
        """Return the (rows, columns) confidence map of the normalised (height, width, 3) image `level`."""
        features = _pad_features(level, _LEVEL_PADDING)
        for layer in self._layers[:-1]:
            features = np.maximum(_convolve_features(features, layer), 0)
        return _convolve_features(features, self._layers[-1])[..., 0]


def _pad_features(features: np.ndarray, padding: int) -> np.ndarray:
    return np.pad(features, ((padding, padding), (padding, padding), (0, 0)))


def _convolve_features(features: np.ndarray, layer: _Convolution) -> np.ndarray:
    """Apply `layer` to (height, width, channels) `features`, with one matrix product per kernel row."""
    kernel_size, row_length, output_channels = layer.weights.shape
    if layer.stride == 1:
        features = _pad_features(features, kernel_size // 2)
    height, _, input_channels = features.shape
    windows = sliding_window_view(features.reshape(height, -1), row_length, 1)
    windows = windows[:, :: layer.stride * input_channels]
    # One contiguous copy per phase of the stride makes the input of each product a view.
    phases = [np.ascontiguousarray(windows[phase :: layer.stride]) for phase in range(layer.stride)]
    row_count, column_count = (height - kernel_size) // layer.stride + 1, windows.shape[1]
    output = np.tile(layer.bias, (row_count * column_count, 1))
    for kernel_row, weights in enumerate(layer.weights):
        first_row, phase = divmod(kernel_row, layer.stride)
        output += phases[phase][first_row : first_row + row_count].reshape(-1, row_length) @ weights
    return output.reshape(row_count, column_count, output_channels)


def _parse_layers(data: bytes) -> Iterator[_Convolution]:
    """Yield the convolutions serialized in `data`, each with its batch normalisation folded in."""
    position = 0

    def read_tensor(*shape: int) -> np.ndarray:
        # A tensor is its format version 2, its four dimensions, and then raw float32 values.
        nonlocal position
        header = b"".join(map(_serialize_integer, (2, *shape, *[1] * (4 - len(shape)))))
        start = data.index(header, position) + len(header)
        values = np.frombuffer(data, "<f4", int(np.prod(shape)), start)
        position = start + values.nbytes
        return values

    input_channels = 3
    for index, (channels, kernel_size, stride) in enumerate(_LAYER_SHAPES):
        parameters = read_tensor(channels * (input_channels * kernel_size**2 + 1))
        weights = parameters[:-channels].reshape(channels, input_channels, kernel_size, kernel_size)
        weights, bias = weights.transpose(2, 3, 1, 0), parameters[-channels:]
        if index < len(_LAYER_SHAPES) - 1:
            gamma, beta = read_tensor(2 * channels).reshape(2, channels)
            # The statistics of the last training batch precede the running ones.
            _, _, mean, variance = (read_tensor(1, channels) for _ in range(4))
            gain = gamma / np.sqrt(variance + _BATCH_NORM_EPSILON)
            weights, bias = weights * gain, (bias - mean) * gain + beta
        yield _Convolution(np.ascontiguousarray(weights).reshape(kernel_size, -1, channels), bias, stride)
        input_channels = channels


def _serialize_integer(value: int) -> bytes:
    """Return a positive `value` in dlib's format: its byte count, and then its little-endian bytes."""
    byte_count = (value.bit_length() + 7) // 8
    return bytes([byte_count]) + value.to_bytes(byte_count, "little")
