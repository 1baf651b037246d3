from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolhub.common.errors import Invalid
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.http.binding import HttpBinding
from toolhub.upstreams.http.requests import build_request

ENDPOINT = Endpoint(url="https://api.example.com/v1", headers={"X-Key": "${KEY}"}, secrets={"KEY": "k"})
special_strings = st.text(st.sampled_from(list("./\\%2eEf?#@:;&= \r\n{}$aé")), max_size=10) | st.sampled_from(
    ["..", "%2e%2e", "${KEY}", "..;"]
)


@given(special_strings, special_strings, st.booleans())
def test_argument_cannot_escape_url_component(segment, value, encoded_slashes):
    binding = HttpBinding(method="GET", path="/orders/{id}/lines", encoded_slashes=encoded_slashes)
    try:
        request = build_request(ENDPOINT, binding, {"id": segment, "q": value}, {})
    except Invalid as error:
        assert error.problems[0].path == ("id",)
        return
    url = urlsplit(request.url)
    _root, *segments = url.path.split("/")
    assert (url.netloc, url.fragment) == ("api.example.com", "")
    assert list(map(unquote, segments)) == ["v1", "orders", segment, "lines"]
    assert not {".", ".."} & set(unquote(url.path).split("/"))
    assert encoded_slashes or unquote(url.path).count("/") == 4
    assert parse_qs(url.query, keep_blank_values=True) == {"q": [value]}


def test_header_injection_is_rejected():
    with pytest.raises(Invalid, match="line breaks"):
        build_request(ENDPOINT, HttpBinding(method="GET", path="/", headers={"X-A": "{a}"}), {"a": "x\r\nX-B: y"}, {})


def test_subject_cannot_reference_secret():
    endpoint = Endpoint(url="https://a.example", headers={"X-User": "{subject.id}"}, secrets={"KEY": "k"})
    request = build_request(endpoint, HttpBinding(method="GET", path="/"), {}, {"subject.id": "${KEY}"})
    assert request.headers == {"x-user": "${KEY}"}
