"""The two steps of `toolhub up --demo` that need Django."""

import secrets
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from audit.changes import begin_configuration_change
from registry.models import Source
from registry.sources import save_source
from toolhub.access.agents import save_agent
from toolhub.access.keys import KeyOptions, create_key, hash_token
from toolhub.access.models import Agent, Key, User
from toolhub.access.users import set_password
from toolhub.common.actors import Actor
from toolhub.common.documents import Document
from toolhub.common.errors import ToolhubError
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.configuration.apply import apply_document
from toolhub.configuration.kinds import KINDS
from toolhub.demo import agent, history
from toolhub.demo.state import AGENT, USER_ROLES, DemoState
from toolhub.embedded.instance import LocalInstance

_ACTOR = Actor("demo", "apply", ALL_PERMISSIONS)
_LOOPBACK = "http://127.0.0.1:"
_CONFIGURATION = Path(agent.__file__).with_name("shop.yaml")


def run_demo_step(arguments: Namespace) -> None:
    data_directory = LocalInstance().data_directory
    state = DemoState.load(data_directory)
    if arguments.step == "load":
        is_new = not state.is_loaded
        _load_configuration(state)
        state.save(data_directory)
        if is_new:
            history.generate_history()
    else:
        _make_calls(state, (data_directory / "url").read_text())
    state.save(data_directory)


def _load_configuration(state: DemoState) -> None:
    """Apply the demo configuration only on the first start, so that console edits survive restarts."""
    url = f"{_LOOPBACK}{state.shop_port}"
    environment = {"SHOP_URL": url, "SHOP_TOKEN": state.shop_token}
    with begin_configuration_change():
        if not state.is_loaded:
            _check_name_conflicts(document := Document(_CONFIGURATION.read_bytes(), _CONFIGURATION.name))
            apply_document(actor=_ACTOR, document=document, environment=environment)
            for name in USER_ROLES:
                state.passwords[name] = secrets.token_urlsafe(9)
                set_password(
                    actor=_ACTOR, user=User.get_by_name(name, _ACTOR.permissions), password=state.passwords[name]
                )
            state.is_loaded = True
        _update_shop_address(url, environment)
        key = Key.objects.filter(digest=hash_token(state.agent_key)).first()
        if not (key and key.is_usable) and (holder := Agent.objects.filter(name=AGENT).first()):
            _key, state.agent_key = create_key(actor=_ACTOR, holder=holder, options=KeyOptions(label="demo"))


def _update_shop_address(url: str, environment: dict[str, str]) -> None:
    """The shop's port may change between starts. An address that an admin entered is kept."""
    for source in Source.objects.filter(name__in=["shop", "loyalty"]):
        if source.spec.base_url.startswith(_LOOPBACK):
            save_source(actor=_ACTOR, spec=replace(source.spec, base_url=url), revision=None, environment=environment)
    host = Agent.objects.filter(name=AGENT).first()
    if host and (host.spec.connect_return_url or _LOOPBACK).startswith(_LOOPBACK):
        save_agent(actor=_ACTOR, spec=replace(host.spec, connect_return_url=f"{url}/loyalty/connected"), revision=None)


def _check_name_conflicts(document: Document) -> None:
    for kind in KINDS:
        names = [entry["name"] for entry in document.value.get(kind.section, ())]
        if existing := kind.model._default_manager.filter(name__in=names).first():
            raise ToolhubError(
                f"The demo would overwrite your {existing._meta.verbose_name} “{existing.name}”. "
                "Run it in a separate directory, with TOOLHUB_DATA_DIR."
            )


def _make_calls(state: DemoState, url: str) -> None:
    _key, token = create_key(
        actor=_ACTOR, holder=Agent.get_by_name("news-bot", _ACTOR.permissions), options=KeyOptions(label="demo script")
    )
    agent.run_conversations(url, {AGENT: state.agent_key, "news-bot": token})
    state.has_calls = True
