"""Staged steps as training samples for PyTorch. No other part of hetstage imports torch."""

from hetstage.torch._dataset import StepDataset
from hetstage.torch._tensors import to_tensors

__all__ = ["StepDataset", "to_tensors"]
