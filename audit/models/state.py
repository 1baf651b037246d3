"""Models for the seal chain, consumer positions and instance state."""

from django.db import models

from audit.models.columns import INSERT_ONLY


class Seal(models.Model):
    """Lists the records of a transaction range and is chained to the previous seal. See `audit.sealing`."""

    number = models.BigIntegerField(primary_key=True)
    at = models.DateTimeField()
    until_txid = models.BigIntegerField()
    leaves = models.BinaryField()
    digest = models.BinaryField()

    class Meta:
        triggers = INSERT_ONLY

    def __str__(self) -> str:
        return f"seal {self.number}"


class Position(models.Model):
    """The txid up to which one audit log consumer has processed records."""

    follower = models.TextField(primary_key=True)
    txid = models.BigIntegerField()

    def __str__(self) -> str:
        return self.follower


class Instance(models.Model):
    """The singleton row that describes this installation."""

    # Incremented by each configuration change. Every process polls it.
    generation = models.BigIntegerField(default=0)
    key_fingerprint = models.TextField(blank=True)
    # Null means unlimited retention.
    keep_payloads_days = models.IntegerField(null=True)
    keep_calls_days = models.IntegerField(null=True)

    def __str__(self) -> str:
        return f"generation {self.generation}"
