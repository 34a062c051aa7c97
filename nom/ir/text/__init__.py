"""The text form of graphs and modules, which prints and parses back. docs/text-form.md describes it."""

from nom.ir.text.parser import parse
from nom.ir.text.printer import format_graph, format_module, module_lines

__all__ = ["format_graph", "format_module", "module_lines", "parse"]
