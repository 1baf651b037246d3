from django.urls import path

from toolhub.execution.views.kill_switches import KillSwitchPage

urlpatterns = [
    path("kill-switches/", KillSwitchPage.as_view(), name="switch_list"),
]
