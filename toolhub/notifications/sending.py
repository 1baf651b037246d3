"""Makes one delivery attempt, and removes secrets from its error."""

import msgspec
from yarl import URL

from toolhub.common.scrubbing import Scrubber
from toolhub.common.strict_json import escape_unstorable
from toolhub.common.templating import EXTERNAL_REFERENCE
from toolhub.notifications.backends.base import TIMEOUT_S, DeliveryFailure, Message
from toolhub.notifications.models import Channel, Delivery
from toolhub.notifications.specs import Notice
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import describe_source_error
from toolhub.upstreams.secrets.cache import SECRET_CACHE
from toolhub.upstreams.secrets.readers import SecretUnavailable


async def send_delivery(transport: Transport, channel: Channel, delivery: Delivery) -> DeliveryFailure | None:
    spec, notice = channel.spec, msgspec.convert(delivery.notice, Notice)
    message = Message(str(delivery.pk), delivery.at, delivery.address, **msgspec.structs.asdict(notice))
    try:
        values = await SECRET_CACHE.load_values(channel.secret_references, TIMEOUT_S / 3)
    except SecretUnavailable as error:
        return DeliveryFailure(describe_source_error(error)[:300])
    resolved_spec = spec.resolve_secrets(
        **{
            field: EXTERNAL_REFERENCE.sub(lambda match: values.get(match[1], match[0]), text)
            for field, text in channel.secrets.items()
        }
    )
    if values and (problem := next(spec.backend.validate_spec(resolved_spec), None)):
        return DeliveryFailure(f"{problem.path[0]}: {problem.message}")
    failure = await spec.backend.send_delivery(transport, resolved_spec, message)
    if failure is None:
        return None
    SECRET_CACHE.invalidate_values(values)
    url = URL(resolved_spec.url)
    scrubber = Scrubber(
        [resolved_spec.secret, *values.values(), *url.query.values(), *(part for part in url.parts if len(part) > 12)]
    )
    return failure._replace(reason=escape_unstorable(scrubber.scrub_text(failure.reason))[:300])
