"""`nom passes`."""

from typing import Annotated

import typer

from nom.cli import arguments as a
from nom.cli.output import print_table, say


def passes(
    rules: Annotated[bool, typer.Option("--rules/--no-rules", help="List single rules too.")] = True,
    plugin: a.Plugins = None,
) -> None:
    """List the targets, passes and rules that can be asked for by name."""
    import nom
    from nom.plugins import offered
    from nom.rewrite.registry import registered_passes

    a.load_plugins(plugin)
    known = sorted(registered_passes().items())
    print_table(["target", "purpose"], {each.name: each.purpose for each in offered(nom.Target)}.items())
    say("")
    print_table(["pass", "purpose"], [(name, each.purpose) for name, each in known if isinstance(each, nom.Pass)])
    if rules:
        say("")
        listed = [(name, each) for name, each in known if isinstance(each, nom.Rule)]
        rows = [(name, "yes" if each.exact else "no", each.purpose or repr(each.patterns[0])) for name, each in listed]
        print_table(["rule", "exact", "purpose"], rows)
