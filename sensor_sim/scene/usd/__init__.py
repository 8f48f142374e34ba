"""Opening a stage on private copies of its files, and the calls to USD that every reader shares."""
