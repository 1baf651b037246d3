from importlib import import_module

from django.apps import AppConfig


class ToolhubConfig(AppConfig):
    name = "toolhub"

    def ready(self) -> None:
        import_module("toolhub.wiring")
