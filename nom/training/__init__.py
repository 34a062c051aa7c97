"""Training a model of any format on arrays."""

from nom.training.trainer import Progress, Training, train

__all__ = ["Progress", "Training", "train"]
