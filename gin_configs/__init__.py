"""The shipped gin files: one per runnable experiment, with `models/`, `learners/` and `tasks/` to include."""
