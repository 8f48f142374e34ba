"""Sampling what moves over a window of time, finely enough for the tracer to blend it."""
