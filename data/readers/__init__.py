"""Reads offline data. There is one module per file format, and `sources.py` picks the one for each file."""
