from django.conf import settings
from django.contrib import admin
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import include, path, reverse
from django.views.generic import RedirectView

admin.site.site_header = settings.SITE_HEADER
admin.site.site_title = "Layover"
admin.site.site_url = None

urlpatterns = [
    path("", RedirectView.as_view(url="admin/sessions_app/")),
    path("favicon.ico", lambda request: HttpResponse(status=204)),  # or every browser leaves a warning in the log
    path("admin/", admin.site.urls),
    path("", include("sessions_app.urls")),
]


def handler400(request: HttpRequest, exception: Exception) -> JsonResponse:
    hint = "If the Host header is new to this site, set LAYOVER_PUBLIC_URL or LAYOVER_ALLOWED_HOSTS."
    return JsonResponse({"ok": False, "code": "bad_request", "error": f"Bad request. {hint}"}, status=400)


def handler404(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(reverse("admin:index")):
        return render(request, "admin/404.html", admin.site.each_context(request), status=404)
    return JsonResponse({"ok": False, "code": "not_found", "error": "There is nothing at this address."}, status=404)
