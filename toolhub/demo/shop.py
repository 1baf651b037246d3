"""A small shop API with fictional customers. It stores its state in a file and is independent of Toolhub.

Usage: python -m toolhub.demo.shop SOCKET_DESCRIPTOR DATA_DIRECTORY
"""

import hmac
import json
import socket
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from aiohttp import web

from toolhub.common.files import write_private_file
from toolhub.demo.loyalty import build_loyalty_application
from toolhub.demo.state import DemoState

Row = dict[str, Any]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_ORDERS = [
    ("A-1001", "c-1001", "Espresso machine", 899.0, "paid"),
    ("A-1002", "c-1001", "Coffee beans, 1 kg", 24.5, "shipped"),
    ("A-1003", "c-1001", "Milk jug", 18.0, "finished"),
    ("A-1004", "c-1001", "Burr grinder", 640.0, "paid"),
    ("A-2001", "c-1002", "Standing desk", 1250.0, "paid"),
    ("A-2002", "c-1002", "Desk lamp", 59.0, "pending"),
    ("A-3001", "c-1003", "Trail shoes", 135.0, "shipped"),
    ("A-3002", "c-1003", "Touring bicycle", 1890.0, "paid"),
]


def _build_initial_state() -> dict[str, list[Row]]:
    return {
        "customers": [{"user_id": f"c-{number}", "name": f"Demo customer {number}"} for number in (1001, 1002, 1003)],
        "orders": [
            {"order_id": order, "user_id": user, "item": item, "amount": amount, "status": status, "refunded": 0.0}
            for order, user, item, amount, status in _ORDERS
        ],
        "coupons": [{"code": "WELCOME10", "user_id": "c-1001", "value": 10.0}],
        "refunds": [],
        "messages": [],
    }


class Shop:
    def __init__(self, path: Path, token: str) -> None:
        self._path, self._token = path, token
        self._state: dict[str, list[Row]] = json.loads(path.read_text()) if path.exists() else _build_initial_state()

    def build_application(self) -> web.Application:
        application = web.Application(middlewares=[self._authenticate_request])
        application.add_routes(
            [
                web.get("/users/{user_id}/{table:orders|coupons|messages}", self._list_user_rows),
                web.get("/orders/{order_id}", self._get_order),
                web.get("/refunds", self._list_refunds),
                web.get("/customers/count", self._count_customers),
                web.post("/orders/{order_id}/cancel", self._cancel_order),
                web.post("/orders/{order_id}/intercept", self._intercept_order),
                web.post("/refunds", self._create_refund),
                web.post("/coupons", self._create_coupon),
                web.post("/messages", self._send_message),
                web.post("/broadcasts", self._send_broadcast),
            ]
        )
        application.add_subapp("/loyalty", build_loyalty_application(self._path.parent))
        return application

    @web.middleware
    async def _authenticate_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/loyalty/"):
            return await handler(request)
        if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), f"Bearer {self._token}".encode()):
            raise _build_http_error(web.HTTPUnauthorized, "bad_token")
        return await handler(request)

    async def _list_user_rows(self, request: web.Request) -> web.Response:
        user = self._find_row("customers", "user_id", request.match_info["user_id"])
        status = request.query.get("order_status")
        rows = self._state[request.match_info["table"]]
        return web.json_response(
            [row for row in rows if row["user_id"] == user["user_id"] and status in (None, row.get("status"))]
        )

    async def _get_order(self, request: web.Request) -> web.Response:
        return web.json_response(self._find_row("orders", "order_id", request.match_info["order_id"]))

    async def _list_refunds(self, request: web.Request) -> web.Response:
        return web.json_response(self._state["refunds"])

    async def _count_customers(self, request: web.Request) -> web.Response:
        return web.json_response({"count": len(self._state["customers"])})

    async def _cancel_order(self, request: web.Request) -> web.Response:
        order = self._find_row("orders", "order_id", request.match_info["order_id"])
        if order["status"] not in ("pending", "paid", "cancelled"):
            raise _build_http_error(web.HTTPConflict, "already_shipped")
        order["status"] = "cancelled"
        self._save_state()
        return web.json_response(order)

    async def _intercept_order(self, request: web.Request) -> web.Response:
        order = self._find_row("orders", "order_id", request.match_info["order_id"])
        if order["status"] not in ("shipped", "cancelled"):
            raise _build_http_error(web.HTTPConflict, "not_on_its_way")
        order["status"] = "cancelled"
        self._save_state()
        return web.json_response(order)

    async def _create_refund(self, request: web.Request) -> web.Response:
        body = await request.json()
        order = self._find_row("orders", "order_id", body["order_id"])
        if order["status"] == "pending":
            raise _build_http_error(web.HTTPConflict, "not_paid")
        if round(order["refunded"] + body["amount"], 2) > order["amount"]:
            raise _build_http_error(web.HTTPConflict, "more_than_was_paid")
        order["refunded"] = round(order["refunded"] + body["amount"], 2)
        number = len(self._state["refunds"]) + 1
        return self._insert_row(
            "refunds", {"refund_id": f"R-{number}", "order_id": order["order_id"], "amount": body["amount"]}
        )

    async def _create_coupon(self, request: web.Request) -> web.Response:
        body = await request.json()
        user = self._find_row("customers", "user_id", body["user_id"])
        code = f"SORRY{len(self._state['coupons']) + 1}"
        return self._insert_row("coupons", {"code": code, "user_id": user["user_id"], "value": body["value"]})

    async def _send_message(self, request: web.Request) -> web.Response:
        body = await request.json()
        user = self._find_row("customers", "user_id", body["user_id"])
        return self._insert_row("messages", {"user_id": user["user_id"], "text": body["text"]})

    async def _send_broadcast(self, request: web.Request) -> web.Response:
        text, customers = (await request.json())["text"], self._state["customers"]
        self._state["messages"] += [{"user_id": customer["user_id"], "text": text} for customer in customers]
        self._save_state()
        return web.json_response({"sent": len(customers)}, status=201)

    def _find_row(self, table: str, column: str, value: str) -> Row:
        row = next((row for row in self._state[table] if row[column] == value), None)
        if row is None:
            raise _build_http_error(web.HTTPNotFound, f"no_such_{table.removesuffix('s')}")
        return row

    def _insert_row(self, table: str, row: Row) -> web.Response:
        self._state[table].append(row)
        self._save_state()
        return web.json_response(row, status=201)

    def _save_state(self) -> None:
        write_private_file(self._path, json.dumps(self._state))


def _build_http_error(error_class: type[web.HTTPClientError], code: str) -> web.HTTPClientError:
    return error_class(text=json.dumps({"error": code}), content_type="application/json")


if __name__ == "__main__":
    data_directory = Path(sys.argv[2])
    shop = Shop(data_directory / "demo-shop.json", DemoState.load(data_directory).shop_token)
    web.run_app(shop.build_application(), sock=socket.socket(fileno=int(sys.argv[1])), print=None, shutdown_timeout=1)
