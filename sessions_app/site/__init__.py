"""The standalone Django project. A host project uses none of it."""

from .celery import app

__all__ = ["app"]
