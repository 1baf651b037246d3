import httpx

from tests.support.scenario import make_read_tool
from toolhub.access.models import User


def test_session_post_requires_csrf_token(scenario, console):
    scenario.setup_agent(make_read_tool())
    page = console()
    assert page.request.get("/api/v1/manage/tools").status == 200
    assert page.request.post("/api/v1/manage/tools/get_order/withdraw").status == 403
    assert page.request.post("/tools/get_order/delete/").status == 403


def test_last_admin_cannot_be_removed(scenario):
    User.objects.filter(name="admin").delete()
    admin = scenario.get_user_client("ada")
    attempts = [
        admin.delete("/users/ada"),
        admin.patch("/users/ada", json={"groups": []}),
        admin.patch("/users/ada", json={"active": False}),
    ]
    assert [response.status_code for response in attempts] == [409] * 3


def test_deactivation_invalidates_keys_and_sign_in_links(scenario):
    analyst, admin = scenario.get_user_client("anna"), scenario.get_user_client("ada")
    link = admin.post("/users/anna/sign-in-link").json()["url"]
    admin.patch("/users/anna", json={"active": False})
    assert analyst.get("/calls").status_code == 401
    assert "no longer works" in httpx.get(link, follow_redirects=True, trust_env=False).text


def test_create_user_rejects_misspelled_builtin_group(scenario):
    rejection = scenario.get_user_client("ada").post("/users", json={"name": "bo", "groups": ["finance", "reviewer"]})
    assert rejection.json()["errors"] == [
        {"field": "groups[1]", "detail": "“reviewer” looks like a typo. Did you mean “reviewers”?"}
    ]
