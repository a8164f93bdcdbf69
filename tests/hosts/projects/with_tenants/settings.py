from sessions_app.site.settings import *  # noqa: F403
from sessions_app.site.settings import DATABASES, INSTALLED_APPS

SHARED_APPS = INSTALLED_APPS = ["django_tenants", *INSTALLED_APPS, __package__]
TENANT_APPS = [__package__]
TENANT_MODEL = "with_tenants.Tenant"
TENANT_LIMIT_SET_CALLS = True
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
