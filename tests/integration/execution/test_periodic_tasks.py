from unittest import mock

import pytest
from django.db import transaction
from django.utils import timezone

from approvals import decisions, notices
from approvals.models import ApprovalRequest
from benchmarks.harness import wait_until
from tests.support.scenario import make_write_tool


@pytest.mark.parametrize(
    ("run_sweep", "due_field", "failing_function", "result_filter"),
    [
        (decisions.expire_overdue_requests, "expires_at", "decisions.delete_pending_deliveries", {"state": "expired"}),
        (notices.send_due_notices, "notify_at", "notices.enqueue_notice", {"notified_at__isnull": False}),
    ],
)
def test_failing_approval_request_is_rolled_back_and_blocks_no_other(
    scenario, run_sweep, due_field, failing_function, result_filter
):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    requests = ApprovalRequest.objects.filter(pk__in=[bot.call("refund", {"amount": n})["id"] for n in (1, 2)])
    wait_until(lambda: not requests.filter(notified_at=None).exists())
    # The uncommitted transaction hides the due requests from the instance's worker.
    with transaction.atomic(), mock.patch(f"approvals.{failing_function}", side_effect=[RuntimeError(), None]):
        requests.update(notified_at=None, **{due_field: timezone.now()})
        run_sweep()
        assert requests.filter(**result_filter).count() == 1
        assert not requests.filter(notify_at__lte=timezone.now(), state="pending").exists()
        transaction.set_rollback(True)
