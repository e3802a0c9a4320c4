"""Python's branches and loops on traced values, as regions of the graph."""
