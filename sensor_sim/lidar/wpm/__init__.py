"""ovrtx's wpm lidar: its attributes, and how they become a profile and firing tables."""
