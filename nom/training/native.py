"""onert's trainer through its C API, whose export, unlike the Python one's, takes a path of any length.

This code runs only in the child process.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nom.ir.types import Array


class NativeTrainer:
    """A session for a file whose CIRCLE_TRAINING metadata says how to train it."""

    def __init__(self, path: Path) -> None:
        package = importlib.util.find_spec("onert")
        assert package is not None
        self._library = ctypes.CDLL(str(Path(str(package.origin)).parent / "native" / "libonert.so"))
        self._session = ctypes.c_void_p()
        self._library.nnfw_create_session(ctypes.byref(self._session))
        self._call("load_model_from_file", os.fsencode(path))
        self._call("set_available_backends", b"train")
        self._call("train_prepare")

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"nnfw_{name}")(self._session, *arguments):
            raise RuntimeError(f"nnfw_{name} gave status {status}")

    def step(self, inputs: Sequence[Array], targets: Sequence[Array]) -> float:
        """Returns the loss before the update."""
        held = [[np.ascontiguousarray(array, np.float32) for array in side] for side in (inputs, targets)]
        for setter, arrays in zip(("train_set_input", "train_set_expected"), held):
            for place, array in enumerate(arrays):
                self._call(setter, place, ctypes.c_void_p(array.ctypes.data), None)
        self._call("train", ctypes.c_bool(True))
        loss = ctypes.c_float()
        self._call("train_get_loss", 0, ctypes.byref(loss))
        return loss.value

    def export(self, path: Path) -> None:
        self._call("train_export_circle", os.fsencode(path))

    def hand_over(self, other: NativeTrainer, scratch: Path) -> None:
        """Give the weights and the optimiser's state to a session for another batch size."""
        self._call("train_export_checkpoint", os.fsencode(scratch))
        other._call("train_import_checkpoint", os.fsencode(scratch))
