from django.urls import path

from toolhub.common.console.configuration import build_kind_urls
from toolhub.quality.language_models import MODELS
from toolhub.quality.views.cases import CaseDetail, CaseList, FlagCallView
from toolhub.quality.views.rollouts import ReleasePanel, RolloutDetail, RolloutList
from toolhub.quality.views.runs import ModelForm, RunDetail, StartRunView
from toolhub.quality.views.sets import SetDetail, SetList

urlpatterns = [
    path("cases/", CaseList.as_view(), name="case_list"),
    path("cases/<int:pk>/", CaseDetail.as_view(), name="case_detail"),
    path("calls/<uuid:pk>/flag/", FlagCallView.as_view(), name="call_flag"),
    path("sets/", SetList.as_view(), name="set_list"),
    path("sets/<name>/", SetDetail.as_view(), name="set_detail"),
    path("sets/-/runs/", StartRunView.as_view(), name="run_start"),
    path("sets/-/runs/<int:pk>/", RunDetail.as_view(), name="run_detail"),
    *build_kind_urls(MODELS, form=ModelForm),
    path("rollouts/", RolloutList.as_view(), name="rollout_list"),
    path("rollouts/<int:pk>/", RolloutDetail.as_view(), name="rollout_detail"),
    path("rollouts/panel/", ReleasePanel.as_view(), name="release_panel"),
]
