"""Time codes and transforms: chains of links that keyframes, edits or outside sources move."""
