from toolhub.common.console.configuration import build_kind_urls
from toolhub.policy.forms import BusinessPolicyForm
from toolhub.policy.services import POLICIES
from toolhub.policy.views import PolicyDetail, PolicyEdit, PolicyEnforce

urlpatterns = [
    *build_kind_urls(POLICIES, form=BusinessPolicyForm, detail=PolicyDetail, edit=PolicyEdit, enforce=PolicyEnforce),
]
