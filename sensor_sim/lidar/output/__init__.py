"""From the records of a scan to its tensors and params."""
