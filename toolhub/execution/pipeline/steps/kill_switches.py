"""Rejects calls that match an active kill switch."""

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected


def check_kill_switches(call: CallContext) -> None:
    metadata = call.metadata
    messages_by_switch = {
        ("agent", metadata.agent): _("An administrator has suspended you."),
        ("tool", metadata.tool): _("An administrator has switched this tool off."),
        ("source", metadata.source): _("An administrator has switched off the service behind this tool."),
    }
    if metadata.write:
        messages_by_switch["writes", ""] = _("An administrator has switched off every tool that changes something.")
    for switch, reason in messages_by_switch.items():
        if switch in call.snapshot.switches:
            call.record_decision("refused", ReasonCode.KILL_SWITCH, what=" ".join(switch).strip())
            advice = _("Nothing ran. Tell the user that this is unavailable until it is switched on again.")
            raise CallRejected(ErrorCode.SUSPENDED, f"{reason} {advice}")
