"""Check the permissions of every console and management API route for each type of user."""

import re
import uuid

import pytest
from django.contrib.auth.hashers import make_password
from django.test import Client
from django.urls import URLResolver, get_resolver

from audit.alerts import raise_alert
from audit.models import Change
from tests.support.history import drain_consumers
from tests.support.scenario import PASSWORD, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.access.models import User

# ada is an admin, anna an analyst, rita a reviewer, and tess a team editor.
ADMIN = {"ada"}
EDITORS, AUDITORS, SETTLERS = ADMIN | {"tess"}, ADMIN | {"anna"}, ADMIN | {"rita"}
VIEWERS = EDITORS | AUDITORS
USERS = VIEWERS | SETTLERS
ANYONE = USERS | {"anonymous", "agent"}


def build_page_routes(kind, *extra_routes):
    return " ".join(f"{kind}_{page}" for page in ("list", "new", "detail", "edit", "delete", *extra_routes))


def build_api_routes(resource, *extra_routes):
    return " ".join(f"api-{resource}-{route}" for route in ("list", "detail", *extra_routes))


# Each entry holds route names, the users who may read, and the users who may write.
RULES = [
    (" ".join(map(build_page_routes, ["role", "agent", "user", "team", "channel", "approval_policy"])), ADMIN, ADMIN),
    (
        "source_delete tool_delete tool_access tool_approval tool_try tool_bulk_grant import_new import_detail",
        ADMIN,
        ADMIN,
    ),
    (build_page_routes("policy", "enforce"), ADMIN, ADMIN),
    (f"{build_page_routes('identity_provider')} {build_api_routes('identity-providers')}", ADMIN, ADMIN),
    ("switch_list access_matrix explain explain_call rule_builder", ADMIN, ADMIN),
    (
        " ".join(
            map(
                build_api_routes,
                [
                    "roles",
                    "agents",
                    "teams",
                    "approval-policies",
                    "policies",
                    "redaction-policies",
                    "imports",
                    "kill-switches",
                ],
            )
        ),
        ADMIN,
        ADMIN,
    ),
    (
        f"{build_api_routes('users', 'sign-in-link', 'remove-second-factor')} "
        f"{build_api_routes('keys', 'rotate', 'revoke')}",
        ADMIN,
        ADMIN,
    ),
    (
        f"{build_api_routes('channels', 'test')} {build_api_routes('explanations')} "
        "api-replays-list api-breakers-detail api-breakers-reset",
        ADMIN,
        ADMIN,
    ),
    ("source_list source_detail tool_list tool_detail tool_compare", VIEWERS, EDITORS),
    (
        f"{build_api_routes('sources')} {build_api_routes('tools', 'versions', 'publish', 'rollback', 'withdraw')}",
        VIEWERS,
        EDITORS,
    ),
    ("source_new", ADMIN, ADMIN),
    ("role_suggestion call_policy_tests api-role-suggestions-detail", ADMIN, ADMIN),
    (f"{build_page_routes('redaction_policy')} call_reveal api-calls-reveal", ADMIN, ADMIN),
    ("insights_redaction api-detections-list", VIEWERS, VIEWERS),
    ("insights_policies api-violations-list", VIEWERS, VIEWERS),
    ("source_edit tool_new tool_edit tool_bulk_tag tool_bulk_publish", EDITORS, EDITORS),
    ("tool_health", VIEWERS, ADMIN),
    ("insights_tools insights_tool insights_approvals conversation alert_detail api-statistics-list", VIEWERS, VIEWERS),
    ("insights_agents insights_agent", AUDITORS, VIEWERS),
    ("metrics search_playground search_confusable api-search-confusable", AUDITORS, AUDITORS),
    ("search_recall search_lint api-search-recall api-search-lint", VIEWERS, VIEWERS),
    (f"{build_page_routes('ranking')} {build_api_routes('rankings', 'versions', 'publish', 'rollback')}", ADMIN, ADMIN),
    (f"{build_page_routes('model')} {build_api_routes('models')} api-overrides-list", ADMIN, ADMIN),
    ("case_list case_detail set_list set_detail run_start run_detail", AUDITORS, AUDITORS),
    (
        f"{build_api_routes('bad-cases', 'add-to-set', 'add-to-examples')} "
        f"{build_api_routes('evaluations', 'results', 'against')}",
        AUDITORS,
        AUDITORS,
    ),
    (build_api_routes("regression-sets", "import", "export", "sample"), AUDITORS, AUDITORS),
    (
        f"rollout_list rollout_detail release_panel {build_api_routes('rollouts', 'release', 'rollback')}",
        AUDITORS,
        ADMIN,
    ),
    ("call_flag workflow_list workflow_picture", VIEWERS, VIEWERS),
    ("workflow_new workflow_edit", EDITORS, EDITORS),
    ("workflow_run", VIEWERS, ADMIN),
    ("tool_lint", EDITORS, EDITORS),
    ("trail api-trail-checkpoint api-trail-retention api-trail-erase", AUDITORS, ADMIN),
    ("call_list call_detail call_export change_list change_detail alert_list", VIEWERS, VIEWERS),
    (f"{build_api_routes('calls', 'export')} {build_api_routes('changes')}", VIEWERS, VIEWERS),
    (build_api_routes("alerts", "acknowledge", "mute"), VIEWERS, AUDITORS),
    ("alert_acknowledge", AUDITORS, AUDITORS),
    (
        f"unknown_outcome_list unknown_outcome_detail {build_api_routes('unknown-outcomes', 'settle')}",
        SETTLERS,
        SETTLERS,
    ),
    (
        "approval_queue approval_history approval_detail "
        f"{build_api_routes('approvals', 'approve', 'reject', 'decide')}",
        USERS,
        USERS,
    ),
    ("home index account mfa_index account_set_password  account_change_password", USERS, USERS),
    ("account_reauthenticate mfa_reauthenticate", USERS, USERS),
    ("mfa_activate_totp mfa_deactivate_totp mfa_view_recovery_codes", USERS, USERS),
    ("mfa_generate_recovery_codes mfa_download_recovery_codes", USERS, USERS),
    ("account_login mfa_authenticate account_logout logout welcome schema no_such_route", ANYONE, ANYONE),
    ("connect connect_callback", ANYONE, ANYONE),
    ("connect_import", EDITORS, EDITORS),
    ("disconnect", USERS, USERS),
    ("oauth_root_resource oauth_resource oauth_server oauth_token oauth_register oauth_revoke", ANYONE, ANYONE),
    ("oauth_authorize consent_revoke", USERS, USERS),
    ("openid_connect_login openid_connect_callback", ANYONE, ANYONE),
]
RULES_BY_ROUTE = {name: rule for names, *rule in RULES for name in names.split()}


def iter_routes(patterns=None, prefix="/"):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern).strip("^$")
        if isinstance(pattern, URLResolver):
            yield from iter_routes(pattern.url_patterns, route)
        else:
            path_value = {"sources": "shop", "connections": "shop", "tools": "get_order"}.get(
                route.removeprefix("/api/v1/manage").split("/")[1], "404404"
            )
            yield (
                pattern.name,
                re.sub(
                    r"\(\?P<\w+>[^)]+\)|<[\w:]+>",
                    path_value,
                    route.replace("<uuid:pk>", str(uuid.uuid4())).replace("<int:pk>", "404404"),
                ),
            )


def create_clients(scenario, agent_key):
    clients = {name: Client(headers={"host": "localhost"}) for name in ("anonymous", *USERS)}
    clients["agent"] = Client(headers={"host": "localhost", "authorization": f"Bearer {agent_key}"})
    User.objects.update(password=make_password(PASSWORD))
    for name in USERS:
        clients[name].force_login(User.objects.get(name=name))
    return clients


@pytest.fixture
def bot(scenario):
    scenario.apply_config(
        sources=[scenario.build_source(), scenario.build_source(name="vault")],
        tools=[
            make_write_tool(
                "vault_open",
                source="vault",
                category="vault_things",
                tags=["vault_tag"],
                labels=["vault_label"],
                risk="high",
            )
        ],
        teams=[{"name": "shopkeepers", "grants": [{"sources": ["shop"], "rights": ["edit", "publish"]}]}],
        users=[{"name": "tess", "groups": ["shopkeepers"]}],
    )
    groups = ["admins", "analysts", "reviewers", "shopkeepers"]
    return scenario.setup_agent(make_read_tool(), agent={"oauth": {"groups": groups}})


def test_every_route_declares_access_rule(toolhub):
    assert {name for name, _address in iter_routes()} == set(RULES_BY_ROUTE)


def test_every_route_enforces_access_rule(scenario, bot):
    clients = create_clients(scenario, bot.token)
    for route, path in iter_routes():
        readers, writers = RULES_BY_ROUTE[route]
        for name, client in clients.items() if readers != ANYONE else ():
            write_methods = ("post", "put", "patch", "delete") if route.startswith("api-") else ("post",)
            expected_access = {"get": name in readers} | (
                {} if name in writers else dict.fromkeys(write_methods, False)
            )
            for method, is_allowed in expected_access.items():
                response = getattr(client, method)(path)
                is_rejected = response.status_code in (401, 403) or response.get("Location", "").startswith("/login/")
                assert (is_rejected, response.status_code < 500) == (not is_allowed, True), (route, name, response)


def test_team_cannot_see_other_sources_data(scenario, bot):
    before = Change.objects.first().pk
    scenario.service.set_responses("/orders", MockResponse({"card": "private-result"}))
    own = bot.call("get_order", {"order_id": "private-argument"}, request="private-words")
    other = bot.call("vault_open", {"order_id": "private-argument"})
    raise_alert(kind="circuit", target_kind="tool", target="vault_open")

    drain_consumers()
    tess, response_text = create_clients(scenario, bot.token)["tess"], ""
    paths = [
        path
        for route, path in iter_routes()
        if "tess" in RULES_BY_ROUTE[route][0] and "export" not in route and route != "schema"
    ]
    for prefix in ("", "/api/v1/manage"):
        slash = "" if prefix else "/"
        paths += [f"{prefix}/{kind}/{reply['id']}{slash}" for kind in ("calls", "approvals") for reply in (own, other)]
        paths += [
            f"{prefix}/tools/vault_opem{slash}",
            f"{prefix}/sources/vaulx{slash}",
            f"{prefix}/tools{slash}?q=open",
        ]
    paths.append("/insights/tools/get_order/")
    assert own["id"] not in tess.get("/calls/?argument=private-argument").content.decode()
    for path in paths:
        response_text += tess.get(path).content.decode()
    for export_format in ("csv", "jsonl"):
        response_text += scenario.get_user_client("tess").get(f"/calls/export?format={export_format}").text
    response_text += (
        scenario.get_user_client("tess").patch("/tools/get_order", json={"depends_on": [{"tool": "vault_opem"}]}).text
    )
    assert own["id"] in response_text
    assert re.findall(r"\bvault\w*|private-\w+", re.sub(r"vault_opem", "", response_text)) == []
    assert Change.objects.filter(actor="tess", action="exported", id__gt=before).count() == 2
