"""One file for each strategy of convolution: when it applies, its schedule, and its loop nest."""
