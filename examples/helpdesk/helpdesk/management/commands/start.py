import os
import threading
from typing import Any

from django.contrib.auth.models import Group, User
from django.core.management import BaseCommand, CommandParser, call_command
from django.db import transaction

from helpdesk.models import Order, Shop
from helpdesk.stand_ins import run_bank, scripted_model

PASSWORD = "helpdesk"


class Command(BaseCommand):
    help = "Add sample rows, and serve the helpdesk."
    requires_system_checks = []  # `serve` runs them

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        if not Shop.objects.exists():
            with transaction.atomic():
                call_command("create_groups")
                add_shop("acme", "Acme Kitchens", customer="ana", item="kettle", cents=3900)
                add_shop("globex", "Globex Cycles", customer="ben", item="lamp", cents=2450)
        threading.Thread(target=run_bank, daemon=True).start()
        if "MODEL_URL" not in os.environ:
            os.environ["MODEL_URL"] = scripted_model().url
        self.stdout.write(f"Chat at http://127.0.0.1:{port}/ as ana or ben. The staff are acme-staff and globex-staff.")
        self.stdout.write(f"Every password is {PASSWORD}.")
        call_command("serve", port=port)


def add_shop(slug: str, name: str, customer: str, item: str, cents: int) -> None:
    buyer = User.objects.create_user(customer, password=PASSWORD)
    staff = User.objects.create_user(f"{slug}-staff", password=PASSWORD, is_staff=True)
    staff.groups.set(Group.objects.filter(name__in=["Layover viewer", "Layover approver"]))
    Shop.objects.create(slug=slug, name=name, instructions=f"You help the customers of {name}.").members.add(
        buyer, staff
    )
    Order.objects.create(customer=buyer, item=item, cents=cents)
