"""How well logs alone rank policies and select checkpoints."""
