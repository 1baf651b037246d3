from django.urls import path

from toolhub.common.console.configuration import build_kind_urls
from toolhub.discovery.rankings import RANKINGS
from toolhub.discovery.views import (
    ConfusablePage,
    LintPage,
    LiveLint,
    RankingDetail,
    RankingEdit,
    RankingForm,
    RankingList,
    RecallPage,
)

urlpatterns = [
    path("search/", RecallPage.as_view(), name="search_recall"),
    path("search/descriptions/", LintPage.as_view(), name="search_lint"),
    path("search/confusable/", ConfusablePage.as_view(), name="search_confusable"),
    path("tools/-/lint/", LiveLint.as_view(), name="tool_lint"),
    *build_kind_urls(RANKINGS, form=RankingForm, list=RankingList, detail=RankingDetail, edit=RankingEdit),
]
