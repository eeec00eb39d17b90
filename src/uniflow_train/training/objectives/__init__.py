"""What each network is trained on, and its loss."""
