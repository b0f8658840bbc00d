"""Planning pooling: `view` finds the frame, each strategy's module its schedule, and `forward` runs the result."""
