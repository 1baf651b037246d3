import base64
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta

import httpx
from allauth.mfa.models import Authenticator
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.db.models import F
from playwright.sync_api import expect

from audit.models import Change
from benchmarks.harness import find_free_port, is_healthy, wait_until
from tests.support.oauth import EMMA, OAuthClient
from tests.support.provider import MockOidcProvider
from tests.support.scenario import FILE_ACTOR, PASSWORD, click_button
from tests.support.service import MockResponse
from toolhub.access.models import User
from toolhub.access.users import issue_sign_in_link


def build_consent_path(scenario, group, **overrides):
    scenario.apply_config(users=[EMMA], agents=[{"name": "desktop", "oauth": {"groups": [group]}}])
    return OAuthClient(scenario).build_authorization_path(**overrides)


def check_entra_sign_in(scenario, sign_in):
    scenario.apply_config(users=[{"name": "erin", "email": "erin@example.com"}])
    claims = {"sub": "4", "tid": "tenant", "email": "erin@example.com"}
    assert "xms_edov" in sign_in(**claims, groups=["data"])
    assert "xms_edov" in sign_in(**claims, groups=["data"], xms_edov=False)
    sign_in(**claims, groups=["data"], xms_edov=True)

    def get_groups():
        return [user.spec.groups for user in User.objects.filter(name__startswith="erin")]

    assert get_groups() == [["analysts"]]
    graph_path, pointer = "/v1.0/me/getMemberObjects", {"endpoint": f"{scenario.service.url}/pointer"}
    claims |= {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": pointer}}
    scenario.service.set_responses(graph_path, MockResponse(status=403), MockResponse({"value": ["cn=risk,dc=corp"]}))
    assert "User.Read" in sign_in(**claims)
    assert get_groups() == [["analysts"]]
    sign_in(**claims)
    assert get_groups() == [["reviewers"]]
    assert not scenario.service.get_requests("/pointer")


def test_sso_maps_groups_and_rejects_unmapped_users(scenario, browser):
    provider, port = MockOidcProvider(scenario.service), find_free_port()
    url = f"http://127.0.0.1:{port}"
    variables = (
        scenario.toolhub.environment
        | scenario.toolhub.get_instance_variables()
        | {
            "TOOLHUB_OIDC_ISSUER": provider.url,
            "TOOLHUB_OIDC_CLIENT_ID": "toolhub",
            "TOOLHUB_OIDC_CLIENT_SECRET": "client-secret",
            "TOOLHUB_OIDC_GROUPS": "cn=risk,dc=corp=reviewers; data=analysts",
        }
    )
    scenario.apply_config(users=[{"name": "anna", "groups": ["finance"], "email": "anna@example.com"}])

    def sign_in(path="/account/", **claims):
        provider.claims = claims
        with closing(browser.new_context(base_url=url)) as context:
            page = context.new_page()
            page.goto(path)
            with page.expect_navigation():
                click_button(page, "Continue with")
            return page.locator(".page").inner_text()

    with subprocess.Popen(
        [sys.executable, "-m", "toolhub", "web", "--port", str(port), "--web-workers", "1"], env=variables
    ) as web:
        try:
            wait_until(lambda: is_healthy(f"{url}/healthz"), 60)
            assert "None of your groups" in sign_in(sub="1", preferred_username="mallory", groups=["other"])
            assert "ada-2" in sign_in(sub="2", preferred_username="ada", groups=["cn=risk,dc=corp"])
            sign_in(sub="2", preferred_username="renamed", groups=["data"])
            assert "None of your groups" in sign_in(sub="3", email="anna@example.com", email_verified=False)
            sign_in(sub="3", email="anna@example.com", email_verified=True, groups=["data"])

            def get_key_status(name):
                headers = {"Authorization": f"Bearer {scenario.get_user_client(name).token}"}
                return httpx.get(f"{url}/api/v1/manage/tools", headers=headers, trust_env=False).status_code

            assert get_key_status("anna") == 200
            User.objects.update(provider_confirmed_at=F("provider_confirmed_at") - timedelta(hours=24))
            assert [get_key_status("anna"), get_key_status("ada")] == [401, 200]
            sign_in(sub="3", groups=["data"])
            assert get_key_status("anna") == 200
            check_entra_sign_in(scenario, sign_in)
            consent_path = build_consent_path(scenario, "analysts", resource=None)
            assert "Allow “Desk”" in sign_in(consent_path, sub="3", groups=["data"])
        finally:
            web.terminate()
    groups = {user.name: user.spec.groups for user in User.objects.filter(name__in=["mallory", "ada", "ada-2", "anna"])}
    assert groups == {"ada": ["admins"], "ada-2": ["analysts"], "anna": ["finance", "analysts"]}


def test_second_factor_protects_password_and_link_login(scenario, console, open_console):
    page = console("rita")
    page.goto("/account/")
    page.get_by_role("link", name="Set up an authenticator").click()
    page.fill("[name=password]", PASSWORD)
    click_button(page, "Confirm")
    secret = page.locator("#authenticator_secret").input_value()
    totp = TOTP(base64.b32decode(secret), 6, SHA1(), 30)
    page.fill("[name=code]", totp.generate(time.time()).decode())
    click_button(page, "Activate")
    expect(page).to_have_url("/account/recovery-codes/")
    recovery_code = Authenticator.objects.get(type="recovery_codes").wrap().get_unused_codes()[0]
    assert secret not in scenario.dump_database()

    password_page = open_console(scenario.url, "rita", PASSWORD)
    password_page.goto("/approvals/")
    assert "/login/" in password_page.url
    consent_page = open_console(scenario.url)
    consent_page.goto(build_consent_path(scenario, "reviewers"))
    consent_page.fill("[name=login]", "rita")
    consent_page.fill("[name=password]", PASSWORD)
    click_button(consent_page, "Sign in")
    consent_page.fill("[name=code]", recovery_code)
    click_button(consent_page, "Sign in")
    expect(consent_page.locator("main")).to_contain_text("Allow “Desk”")
    link_page = open_console(scenario.url)
    assert scenario.get_user_client("ada").post("/users/rita/sign-in-link").status_code == 403
    link_page.goto(issue_sign_in_link(actor=FILE_ACTOR, user=User.objects.get(name="rita")))
    for field in ("new_password1", "new_password2"):
        link_page.fill(f"[name={field}]", "another long password")
    click_button(link_page, "Sign in")
    link_page.fill("[name=code]", totp.generate(time.time() + 30).decode())
    click_button(link_page, "Sign in")
    expect(link_page).to_have_url("/approvals/")
    assert Change.objects.filter(name="rita", action="second factor added").exists()


def test_login_is_throttled_and_signup_is_disabled(scenario, console):
    console("rita")
    with httpx.Client(base_url=scenario.url, trust_env=False) as client:
        token = client.get("/login/").cookies["toolhub_csrf"]
        for password in ["wrong"] * 5 + [PASSWORD]:
            page = client.post("/login/", data={"login": "rita", "password": password, "csrfmiddlewaretoken": token})
        assert (page.status_code, "Too many failed" in page.text) == (200, True)
        assert [client.get(path).status_code for path in ("/signup/", "/accounts/signup/", "/password/reset/")] == [
            404
        ] * 3
