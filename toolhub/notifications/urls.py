from toolhub.common.console.configuration import build_kind_urls
from toolhub.notifications.channels import CHANNELS
from toolhub.notifications.views import ChannelDetail, ChannelEdit, ChannelForm

urlpatterns = [
    *build_kind_urls(CHANNELS, form=ChannelForm, detail=ChannelDetail, edit=ChannelEdit),
]
