"""A route's `cache` key."""

from core.settings import Settings


class CacheSettings(Settings):
    pass
