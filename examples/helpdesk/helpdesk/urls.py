from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from . import views

admin.site.site_header = "Helpdesk"

urlpatterns = [
    path("", views.chat, name="chat"),
    path("login/", LoginView.as_view(template_name="helpdesk/login.html"), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("payments/webhook", views.payment_webhook, name="payment-webhook"),
    path("admin/", admin.site.urls),
    path("", include("sessions_app.urls")),
]
