"""What takes a guard's place. One that stands for a method gets the method's object first."""

from contextlib import nullcontext

from django.apps import apps
from django.db import transaction


def nothing(*arguments):
    return None


def no_rows(*arguments):
    return ()


def no_lock(*arguments):
    return nullcontext()


def last_argument(*arguments):
    return arguments[-1]


def private_memory(module, file, length):
    return bytearray(length)


def run_for_ever(work, seconds, **options):
    from sessions_app.engine.jobs.side_thread import run_limited

    return run_limited(work, lambda: False, **options)


def unguarded_transaction(advance):
    return transaction.atomic()


def first_statement_last(first, *others, **options):
    from sessions_app.engine.db.statements import together

    together(*others, first, **options)


def count(rows, **fields):
    return rows.count()


def create(rows, **fields):
    return rows.create(**fields)


def update_waiting(rows, **fields):
    return rows.update(**fields)


def read_unlocked(row):
    return type(row).objects.get(pk=row.pk)


def write_unfenced(lease, **fields):
    type(lease.row).objects.filter(pk=lease.row.pk).update(**fields)
    return read_unlocked(lease.row)


def end_unfenced(lease, **fields):
    write_unfenced(lease, **fields)


def every_session(before):
    return apps.get_model("sessions_app.Session").objects.all()


def every_unlocked_row(rows):
    return rows.model.objects.select_for_update(skip_locked=True, no_key=True)


def filter_every_row(rows, **lookups):
    return rows.model.objects.filter(**lookups)
