"""The argument of a pipeline step."""

from collections.abc import Awaitable, Callable

from approvals.requirements import ApprovalRequirement
from toolhub.execution.domain.call import CallContext, RunInner
from toolhub.execution.domain.requests import AuditRecord, CallRequest
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.stores import Stores

type WaitForCall = Callable[[AuditRecord, float], Awaitable[AuditRecord]]
type FindRunDenial = Callable[[str], Awaitable[str]]


class StepContext:
    # Not set in a simulation.
    stores: Stores
    run_inner: RunInner
    # Set only in admission.
    request: CallRequest
    coordination: Coordination
    wait_for_call: WaitForCall
    # Set only in a recheck.
    find_run_denial: FindRunDenial
    # Set by the step `approval_policies`.
    requirement: ApprovalRequirement | None = None
    # Set in a simulation that reuses the recorded arguments, which the same tool version has already accepted.
    reuses_arguments = False

    def __init__(self, call: CallContext) -> None:
        self.call = call
