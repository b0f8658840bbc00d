"""sash for ONNX models."""

from sash.errors import require_extra

require_extra("onnx", "onnx")
