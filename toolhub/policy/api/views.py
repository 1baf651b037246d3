from toolhub.common.api.configuration import ConfigurationViewSet, bind_kind
from toolhub.policy.services import POLICIES


@bind_kind(POLICIES)
class BusinessPolicyViewSet(ConfigurationViewSet):
    pass
