"""The config `robot`: how long a device waits, what kills cost, and what corrections gain."""
