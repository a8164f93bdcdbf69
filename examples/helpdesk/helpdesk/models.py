from django.conf import settings
from django.db import models


class Shop(models.Model):
    """A tenant. Its members are its customers and its staff."""

    slug = models.SlugField(unique=True)
    name = models.CharField(max_length=100)
    instructions = models.TextField()
    members = models.ManyToManyField(settings.AUTH_USER_MODEL)


class Order(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    item = models.CharField(max_length=100)
    cents = models.PositiveIntegerField()
    is_refunded = models.BooleanField(default=False)
