"""Serving the viewer, on loopback only."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable

from turnlog.errors import TurnlogError, UsageError, needs_extra
from turnlog.session.store import Store

with needs_extra("web"):
    import uvicorn
    from starlette.applications import Starlette
    from starlette.middleware import Middleware
    from starlette.routing import Mount
    from starlette.staticfiles import StaticFiles

    from turnlog.web.guard import Guard
    from turnlog.web.pages import Pages, failure


def serve(store: Store, port: int, ready: Callable[[str], object]) -> None:
    """Runs until interrupted. `ready` gets the address, with its token, once it can be opened."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port}: {error.strerror}; choose another with --port"
        ) from None
    with listener:
        token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
        app = Starlette(
            routes=[
                *Pages(store).routes(),
                Mount("/static", StaticFiles(packages=[("turnlog.web", "static")])),
            ],
            middleware=[Middleware(Guard, token=token, port=port)],
            exception_handlers={TurnlogError: failure},
        )
        # No access log, which would print the token, and text of a stranger's choosing.
        config = uvicorn.Config(
            app,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        ready(f"http://127.0.0.1:{port}/?token={token}")
        uvicorn.Server(config).run([listener])
