"""Run model files on onert, LiteRT and onnxruntime. They can crash, so they never load into the calling process."""

from nom.runtimes.catalog import Runtime, is_installed
from nom.runtimes.isolation import call_isolated
from nom.runtimes.run import RunResult, run_file

__all__ = ["RunResult", "Runtime", "call_isolated", "is_installed", "run_file"]
