from approvals.kinds import APPROVAL_POLICIES
from registry.kinds import SOURCES, TOOLS
from toolhub.access.kinds import AGENTS, IDENTITY_PROVIDERS, ROLES, TEAMS, USERS
from toolhub.discovery.rankings import RANKINGS
from toolhub.notifications.channels import CHANNELS
from toolhub.policy.services import POLICIES
from toolhub.quality.language_models import MODELS
from toolhub.redaction.services import REDACTION_POLICIES

# In dependency order: each kind may reference only the kinds before it.
KINDS = (
    SOURCES,
    TOOLS,
    RANKINGS,
    MODELS,
    USERS,
    TEAMS,
    CHANNELS,
    ROLES,
    IDENTITY_PROVIDERS,
    AGENTS,
    APPROVAL_POLICIES,
    POLICIES,
    REDACTION_POLICIES,
)
