"""The default network: a sparse U-Net proposes moving objects, and learned registration measures them."""
