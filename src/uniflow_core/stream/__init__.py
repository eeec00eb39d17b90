"""Messages and TF in, results out: pairing clouds, assembling turns, catching up, and splitting results by cloud."""
