from django.urls import path

from toolhub.credentials import views

urlpatterns = [
    path("connect/<slug:link_id>/", views.ConnectView.as_view(), name="connect"),
    path("connections/<slug:name>/callback/", views.CallbackView.as_view(), name="connect_callback"),
    path("connections/<slug:name>/import/", views.ConnectView.as_view(), name="connect_import"),
    path("connections/<slug:name>/remove/", views.DisconnectPage.as_view(), name="disconnect"),
]
