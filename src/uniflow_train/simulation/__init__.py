"""A LiDAR simulator with exact flow. docs/simulator.md describes what it varies."""
