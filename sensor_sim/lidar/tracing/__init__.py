"""From a firing table and a sensor's poses to the records of a scan's returns."""
