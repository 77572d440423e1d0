"""A route's `scaling` key."""

from core.settings import Settings


class ScalingSettings(Settings):
    pass
