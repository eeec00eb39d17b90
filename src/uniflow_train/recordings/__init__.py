"""Bags and folders of scans: reading them, running the model on them, and writing bags, all without ROS."""
