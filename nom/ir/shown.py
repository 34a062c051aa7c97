"""Jupyter's way in to nom.view."""


class Shown:
    """Renders itself in a notebook. nom.view loads only when that happens."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        from nom.view.notebook import cell

        return cell(self)
