from django.db import models
from django_tenants.models import TenantMixin


class Tenant(TenantMixin):
    pass


class Account(models.Model):
    """The one row that the test puts into each tenant's schema."""

    holder = models.TextField(primary_key=True)

    class Meta:
        db_table = "account"
