"""From detections to a frame: `presentation` ranks them and writes the tensors, which `scan` hands out."""
