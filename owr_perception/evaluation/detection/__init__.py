"""The open world detection protocol of Ma et al."""
