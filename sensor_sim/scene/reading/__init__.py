"""Reading a stage's prims into a tree, and keeping that tree in step with live edits."""
