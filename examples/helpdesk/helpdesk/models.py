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
    is_refund_requested = models.BooleanField(default=False)  # the bank has our request
    is_refunded = models.BooleanField(default=False)  # the bank says that it has paid


class Payout(models.Model):
    """A payment in the stand-in bank's own books. A real bank keeps these for you."""

    idempotency_key = models.CharField(max_length=100, unique=True)
    order_id = models.BigIntegerField()
    cents = models.PositiveIntegerField()
    created_at = models.DateTimeField(auto_now_add=True)
    is_reported = models.BooleanField(default=False)  # its webhook got a 2xx
