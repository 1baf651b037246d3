"""The errors that end a call."""

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.records import (
    Error,
    FieldError,
)
from toolhub.common.errors import Problem


class CallRejected(Exception):
    """Ends a call with an error message that is addressed to the model."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        retryable: bool = False,
        retry_after_s: float | None = None,
        problems: tuple[Problem, ...] | list[Problem] = (),
    ) -> None:
        fields = [FieldError(problem.location, problem.message) for problem in problems]
        self.error = Error(code.value, message, retryable or retry_after_s is not None, fields, retry_after_s)


def build_unknown_outcome_error(reason: str) -> Error:
    advice = _(
        "It may or may not have taken effect. Do not send it again. "
        "Tell the user that the result is not yet known and that a person will check it."
    )
    return Error(ErrorCode.OUTCOME_UNKNOWN.value, f"{reason} {advice}")
