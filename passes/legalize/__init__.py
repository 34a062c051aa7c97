"""Other ways to compute what a runtime lacks, and the means by which a target offers them."""
