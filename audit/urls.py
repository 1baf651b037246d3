from django.urls import path

from audit.views import Acknowledgement, AlertList, ChangeDetail, ChangeList

urlpatterns = [
    path("changes/", ChangeList.as_view(), name="change_list"),
    path("changes/<int:pk>/", ChangeDetail.as_view(), name="change_detail"),
    path("alerts/", AlertList.as_view(), name="alert_list"),
    path("alerts/<int:pk>/acknowledge/", Acknowledgement.as_view(), name="alert_acknowledge"),
]
