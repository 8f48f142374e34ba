"""Building the trees on the host, and fitting the moving ones to each window on the device."""
