"""Values, types, graphs and their meaning."""
