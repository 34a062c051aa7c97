"""`nom convert`."""

from nom.cli import arguments as a


def convert(model: a.Model, output: a.Output) -> None:
    """Convert between .circle, .tflite and nnpackage, losing nothing."""
    import nom

    nom.convert(model, output)
