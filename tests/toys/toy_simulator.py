"""A module that a task imports late."""

import gin


@gin.configurable
def late_prize(value=1.0):
    return value
