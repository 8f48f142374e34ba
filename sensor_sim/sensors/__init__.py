"""What every kind of sensor is built from: attribute tables, the schedule, poses and the model protocol."""
