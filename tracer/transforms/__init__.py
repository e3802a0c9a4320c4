"""Functions that make new functions out of traced ones: gradients and batching."""
