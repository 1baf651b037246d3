import pytest

from toolhub.cli import _translate_runserver, build_parser


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ([], ("127.0.0.1", 8000, True)),
        (["9000"], ("127.0.0.1", 9000, True)),
        (["[::1]:81", "--noreload"], ("::1", 81, False)),
    ],
)
def test_runserver_maps_to_up(argv, expected):
    arguments = build_parser().parse_args(_translate_runserver(argv))
    assert (arguments.host, arguments.port, arguments.reload) == expected
