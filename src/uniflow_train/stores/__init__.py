"""The HDF5 store of labelled sweeps: reading it, filling it, and its index."""
