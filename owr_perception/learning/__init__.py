"""The incremental step and its parts."""
