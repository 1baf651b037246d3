from toolhub.common.api.configuration import ConfigurationViewSet, bind_kind
from toolhub.redaction.services import REDACTION_POLICIES


@bind_kind(REDACTION_POLICIES)
class RedactionPolicyViewSet(ConfigurationViewSet):
    pass
