"""sash for ONNX models."""

from sash.errors import require_extra

require_extra("onnx", "onnx")

from sash.onnx import backend
from sash.onnx.findings import Finding
from sash.onnx.operators import OPERATORS, Evaluator
from sash.onnx.repair import Fixed, check, fix
from sash.onnx.session import InferenceSession

__all__ = ["OPERATORS", "Evaluator", "Finding", "Fixed", "InferenceSession", "backend", "check", "fix"]
