"""The admin site that the console is on: Django's default one, unless the host project moves it."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import reverse

_site = admin.site


def register(site: admin.AdminSite) -> None:
    """Move the console to this site. Call it before the site's `urls` are read."""
    global _site
    for model in filter(_site.is_registered, apps.get_app_config("sessions_app").get_models()):
        model_admin = type(_site.get_model_admin(model))
        _site.unregister(model)
        site.register(model, model_admin)
    _site = site


def model_admin_of(model: Any) -> Any:
    return _site.get_model_admin(model)


def console_url(name: str, *args: object, **query: Any) -> str:
    """Return the URL of an admin route on the console's site. `name` has no namespace."""
    return reverse(f"admin:{name}", args=args, query=query, current_app=_site.name)


def console_page(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    request.current_app = _site.name
    return TemplateResponse(request, f"admin/sessions_app/{template}", {**_site.each_context(request), **context})
