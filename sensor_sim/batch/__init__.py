"""Many like sensors or bodies, posed from arrays."""
