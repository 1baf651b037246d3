from celery import shared_task

from toolhub.oauth.consents import delete_expired_rows


@shared_task(name="oauth.maintain")
def run_maintenance() -> None:
    delete_expired_rows()
