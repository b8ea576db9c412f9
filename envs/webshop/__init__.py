"""WebShop, in process."""
