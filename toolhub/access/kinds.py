from audit.changes import delete_object
from toolhub.access.agents import save_agent
from toolhub.access.identity_providers import save_identity_provider
from toolhub.access.models import Agent, IdentityProvider, Role, Team, User
from toolhub.access.roles import list_agent_warnings, list_role_warnings, save_role
from toolhub.access.specs import AgentSpec, IdentityProviderSpec, RoleSpec, TeamSpec, UserSpec
from toolhub.access.teams import delete_team, list_team_warnings, save_team
from toolhub.access.users import delete_user, save_user
from toolhub.common.kinds import Kind

USERS = Kind("users", User, UserSpec, save_user, delete_user)
ROLES = Kind("roles", Role, RoleSpec, save_role, delete_object, list_role_warnings)
IDENTITY_PROVIDERS = Kind(
    "identity_providers", IdentityProvider, IdentityProviderSpec, save_identity_provider, delete_object
)
AGENTS = Kind("agents", Agent, AgentSpec, save_agent, delete_object, list_agent_warnings)


TEAMS = Kind("teams", Team, TeamSpec, save_team, delete_team, list_team_warnings)
