"""An example: a photo, and the tensor that the user's own code fed the network for it."""
