"""The working parts of the softmax objective: its passes over the fibers, and its penalties."""
