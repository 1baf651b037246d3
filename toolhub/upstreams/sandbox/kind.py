"""The source kind of Python functions and scripts, which run in a sandbox."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from django.utils.translation import gettext as _

from toolhub.common.errors import Invalid, Problem
from toolhub.upstreams.base import SourceKind, UpstreamCall
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.outcomes import UpstreamResponse
from toolhub.upstreams.sandbox.functions import CodeRequest, SandboxRunner
from toolhub.upstreams.sandbox.settings import PythonBinding, Sandbox
from toolhub.upstreams.settings import CODE_FIELDS, BaseSourceSpec

if TYPE_CHECKING:
    from toolhub.upstreams.clients import UpstreamClients

_PINNED = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w,-]+\])?==[\w.!+-]+")


class PythonKind(SourceKind[None, PythonBinding, CodeRequest]):
    name = "python"
    binding_type = PythonBinding
    execution_mode = "worker"
    shared_fields = CODE_FIELDS | {"env", "sandbox"}
    runs_code = True

    def validate_source(self, source: BaseSourceSpec) -> Iterator[Problem]:
        for index, requirement in enumerate(source.requirements):
            if not _PINNED.fullmatch(requirement):
                yield Problem(("requirements", index), _("must name one version, as in numpy==2.3.1."))
        if source.scripts and (source.env or source.code):
            yield Problem(("scripts",), _("needs a source of its own, without code or env for a script to read."))

    def build_request(self, call: UpstreamCall[PythonBinding]) -> CodeRequest:
        source, function, program = call.source, call.binding.function, call.endpoint.program
        if function is None and not source.scripts:
            raise Invalid(Problem((), _("This source no longer runs scripts.")))
        env, sandbox = dict(program.env if program else ()), source.sandbox or Sandbox()
        return CodeRequest(source.code, function, call.arguments, tuple(source.requirements), env, sandbox, {})

    async def send_request(
        self, clients: UpstreamClients, endpoint: Endpoint, request: CodeRequest, *, write: bool, timeout_s: float
    ) -> UpstreamResponse:
        return await clients.get_client(SandboxRunner).send_request(request, write=write, timeout_s=timeout_s)

    def describe_binding(self, binding: PythonBinding) -> str:
        return f"{binding.function or 'script'}()"
