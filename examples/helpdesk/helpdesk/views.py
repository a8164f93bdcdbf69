from django.contrib.auth.decorators import login_required
from django.core import signing
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden
from django.shortcuts import get_object_or_404, render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from sessions_app import engine

from .models import Order, Shop


@login_required
def chat(request: HttpRequest) -> HttpResponse:
    return render(request, "helpdesk/chat.html", {"shop": get_object_or_404(Shop, members=request.user)})


@csrf_exempt
@require_POST
def payment_webhook(request: HttpRequest) -> HttpResponse:
    try:
        event = signing.loads(request.POST.get("event", ""), salt="payments")
    except signing.BadSignature:
        return HttpResponseForbidden("The event's signature is wrong.")
    with transaction.atomic():  # the bank repeats an event until it gets a 2xx, and a repeat changes nothing
        Order.objects.filter(pk=event["order"]).update(is_refunded=True)
        engine.deliver(f"refunded:{event['order']}", "The money has been sent.", event_id=event["id"])
    return HttpResponse(status=204)
