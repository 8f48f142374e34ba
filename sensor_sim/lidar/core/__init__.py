"""ovrtx's core lidar, which every preset uses: its attributes, and how they become a profile and firing tables."""
