"""The caches that a route may ask for."""
