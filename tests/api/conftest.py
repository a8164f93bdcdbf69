import pytest
from django.test import Client
from rest_framework.authtoken.models import Token

from tests.support.rows import parked_call


@pytest.fixture
def job(layover):
    return parked_call()


@pytest.fixture
def api_as():
    class JSONClient(Client):
        def post(self, path, data="", **extra):
            return super().post(path, data, content_type="application/json", **extra)

    return lambda user: JSONClient(headers={"Authorization": f"Bearer {Token.objects.create(user=user).key}"})


@pytest.fixture
def api(layover, api_as, admin_user):
    return api_as(admin_user)
