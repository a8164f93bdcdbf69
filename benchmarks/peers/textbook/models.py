from django.db import models


class Wait(models.Model):
    token = models.CharField(max_length=64, unique=True)


class Outcome(models.Model):
    wait = models.OneToOneField(Wait, models.CASCADE)
    event = models.JSONField()
