from approvals.models import Policy
from approvals.policies import list_policy_warnings, save_policy
from approvals.specs import PolicySpec
from audit.changes import delete_object
from toolhub.common.kinds import Kind

APPROVAL_POLICIES = Kind("approval_policies", Policy, PolicySpec, save_policy, delete_object, list_policy_warnings)
