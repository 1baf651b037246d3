from django.urls import path

from toolhub.workflows.views import RunPanel, WorkflowDiagram, WorkflowEditor, WorkflowList

urlpatterns = [
    path("workflows/", WorkflowList.as_view(), name="workflow_list"),
    path("workflows/-/new/", WorkflowEditor.as_view(), name="workflow_new"),
    path("workflows/-/runs/<uuid:pk>/", RunPanel.as_view(), name="workflow_run"),
    path("workflows/<name>/edit/", WorkflowEditor.as_view(), name="workflow_edit"),
    path("workflows/<name>/picture/", WorkflowDiagram.as_view(), name="workflow_picture"),
]
