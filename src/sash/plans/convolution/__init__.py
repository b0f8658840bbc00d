"""Planning convolution. Three contractions serve it all: forward, transposed, and the gradient of the weights."""
