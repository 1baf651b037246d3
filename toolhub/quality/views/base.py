from typing import Any, ClassVar

from toolhub.common import strict_json
from toolhub.common.console.pages import Page
from toolhub.common.view_permissions import PermissionName
from toolhub.quality.models import LanguageModel, RegressionSet


class QualityPage(Page):
    required_permission: ClassVar[PermissionName] = "may_audit"

    def get_posted_fields(self, *names: str, numbers: tuple[str, ...] = ()) -> dict[str, Any]:
        """Return the non-empty POST fields in `names` and `numbers`, for validation by a spec."""
        fields = {name: text for name in (*names, *numbers) if (text := self.request.POST.get(name, "").strip())}
        return fields | {name: _parse_number(fields[name]) for name in numbers if name in fields}

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(
            set_names=RegressionSet.objects.values_list("name", flat=True),
            model_names=LanguageModel.objects.values_list("name", flat=True),
            **kwargs,
        )


def _parse_number(text: str) -> Any:
    try:
        return strict_json.loads(text)
    except ValueError:
        return text
