"""sash for ONNX models."""

from sash.errors import require_extra

require_extra("onnx", "onnx")

from sash.onnx.findings import Finding
from sash.onnx.repair import Fixed, check, fix

__all__ = ["Finding", "Fixed", "check", "fix"]
