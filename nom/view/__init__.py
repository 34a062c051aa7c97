"""Pictures, summaries and differences, for notebooks, the terminal and the report."""
