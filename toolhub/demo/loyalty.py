"""The demo shop's loyalty program, and the host's page that completes a connection to it."""

from pathlib import Path

from aiohttp import ClientSession, web

from toolhub.demo.state import DemoState

# By each fictional customer's personal token.
_POINTS = {"demo-1001": 1580, "demo-1002": 1309, "demo-1003": 2025}
# A real host takes the subject from its own sign-in session, and never from the request's URL.
_SIGNED_IN_CUSTOMER = "c-1001"


def build_loyalty_application(data_directory: Path) -> web.Application:
    async def get_points(request: web.Request) -> web.Response:
        points = _POINTS.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if points is None:
            raise web.HTTPUnauthorized
        return web.json_response({"points": points})

    async def complete_connection(request: web.Request) -> web.Response:
        url = (data_directory / "url").read_text() + "/api/v1/connections/complete"
        key = DemoState.load(data_directory).agent_key
        headers = {"Authorization": f"Bearer {key}", "Toolhub-Subject": _SIGNED_IN_CUSTOMER}
        async with ClientSession(headers=headers) as session:
            response = await session.post(url, json={"code": request.query.get("code", "")})
            text = f"Connected as {_SIGNED_IN_CUSTOMER}." if response.ok else (await response.json())["detail"]
        return web.Response(text=text, status=response.status)

    application = web.Application()
    application.add_routes([web.get("/points", get_points), web.get("/connected", complete_connection)])
    return application
