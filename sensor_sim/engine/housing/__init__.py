"""Finding the geometry that houses a sensor, so that the sensor can see out of it."""
