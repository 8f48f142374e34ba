"""The ways for rays to walk a tree: alone on a GPU, and side by side or in turns on a CPU."""
