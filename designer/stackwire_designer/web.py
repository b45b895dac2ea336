"""Serves the designer to a browser on this machine, at a URL that has a random token."""

import secrets
import shlex
import socket
from collections.abc import Callable, Sequence

from aiohttp import web
from aiohttp.typedefs import Handler
from textual_serve.server import Server

from stackwire import Invalid

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_FOCUS_THE_TERMINAL = """<script>
new MutationObserver(() => document.querySelector("textarea")?.focus())
  .observe(document.body, {attributes: true});
</script>"""


def serve(command: Sequence[str], port: int, on_ready: Callable[[str], None]) -> None:
    """Run `command` for each browser tab, until Ctrl-C. `on_ready` gets the URL."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise Invalid(
            f"the port {port} is in use or not allowed", "Choose another --port."
        ) from error
    with listener:
        server = _TokenServer(f"exec {shlex.join(command)}", listener.getsockname()[1])
        url = f"{server.public_url}/{server.token}/"
        web.run_app(
            server.application(),
            sock=listener,
            access_log=None,
            shutdown_timeout=1,
            print=lambda *_: on_ready(url),
        )


class _TokenServer(Server):
    """The token is in the path, because a browser would send a cookie to every local port."""

    def __init__(self, command: str, port: int) -> None:
        super().__init__(command, _LOOPBACK, port, title="Stackwire")
        self.token = secrets.token_urlsafe(24)

    async def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not self._is_allowed(request):
                raise web.HTTPForbidden(text="Open the URL that `stackwire design --web` printed.")
            response = await handler(request)
            if not response.prepared:
                response.headers.update(_HEADERS)
            if isinstance(response, web.Response) and response.content_type == "text/html":
                response.text = f"{response.text}{_FOCUS_THE_TERMINAL}"
            return response

        outer = web.Application(middlewares=[guard])
        outer.add_subapp(f"/{self.token}", await self._make_app())
        return outer

    async def on_startup(self, app: web.Application) -> None:
        """Print no banner."""

    def _is_allowed(self, request: web.Request) -> bool:
        origins = {f"http://{request.host}", request.headers.get("Origin", self.public_url)}
        token = request.rel_url.raw_path.split("/")[1]
        return origins == {self.public_url} and secrets.compare_digest(
            token.encode(errors="replace"), self.token.encode()
        )
