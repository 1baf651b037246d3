from importlib import import_module

from allauth.socialaccount.models import SocialAccount
from django.apps import apps

from registry.models import Tool
from tests.support.scenario import FILE_ACTOR, make_write_tool
from toolhub.access.keys import KeyOptions, create_key, rotate_key
from toolhub.access.models import Agent, Key, User


def test_migration_copies_live_tool_columns(scenario):
    scenario.setup_agent(make_write_tool(risk="high"))
    scenario.get_user_client("ada").patch(
        "/tools/refund", json={"side_effect": "readonly", "risk": "low"}
    ).raise_for_status()
    Tool.objects.update(side_effect="readonly", risk="low")
    import_module("registry.migrations.0003_live_tool_columns").copy_live_columns(apps, None)
    assert list(Tool.objects.values_list("side_effect", "risk")) == [("write", "high")]


def test_migration_marks_rotated_keys_and_linked_users(scenario):
    scenario.apply_config(agents=[{"name": "bot"}])
    key = create_key(actor=FILE_ACTOR, holder=Agent.objects.get(name="bot"), options=KeyOptions())[0]
    rotate_key(actor=FILE_ACTOR, key=key)
    Key.objects.update(rotated_at=None)
    account = SocialAccount.objects.create(user=User.objects.get(name="anna"), provider="sso", uid="1")
    migration = import_module("toolhub.access.migrations.0003_form_submissions_and_key_limits")
    migration.mark_rotated_keys(apps, None)
    migration.copy_provider_sign_ins(apps, None)
    assert Key.objects.get(rotated_at__isnull=False) == key
    assert User.objects.get(provider_confirmed_at=account.last_login).name == "anna"
