"""Keeping a scheduler's web pages from the machine's other users, who can reach loopback too."""

import secrets
from typing import Any

from tornado.httputil import HTTPServerRequest
from tornado.web import HTTPError, RequestHandler

# Workers have pages of their own, which nobody needs.
NO_WORKER_PAGES: dict[str, Any] = {"distributed.worker.http.routes": []}


def _is_token(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


class _Entrance(RequestHandler):
    """Trades the token in an address for a cookie, which the pages' own requests then carry."""

    def initialize(self, cookie: str, token: str) -> None:
        self._cookie, self._token = cookie, token

    def get(self) -> None:
        if not _is_token(self.get_argument("token", ""), self._token):
            raise HTTPError(403)
        self.set_cookie(self._cookie, self._token, httponly=True, samesite="Lax")
        self.redirect("/status")


def guard_dashboard(scheduler: Any) -> str:
    """Refuse every request without a secret, as Dask cannot. Returns the address that has it."""
    application, port = scheduler.http_application, scheduler.http_server.port
    token, cookie = secrets.token_urlsafe(), f"dfm-{port}"  # a browser's cookies ignore the port
    route = application.find_handler

    def find_handler(request: HTTPServerRequest, **options: Any) -> Any:
        if cookie in request.cookies and _is_token(request.cookies[cookie].value, token):
            return route(request, **options)
        secret = {"cookie": cookie, "token": token}
        return application.get_handler_delegate(request, _Entrance, secret)

    application.find_handler = find_handler
    return f"http://127.0.0.1:{port}/status?token={token}"
