"""The actor and the critics, which turn a state into an action and its value."""
