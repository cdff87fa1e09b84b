"""Model files, downloads, devices and inference backends."""

from forensictool.inference import environment

# Every use of ONNX Runtime, direct or through torch.onnx, is in this package and so comes after this call.
environment.disable_telemetry()
