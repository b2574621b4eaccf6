"""Serving the page to this machine, and nothing else to anyone."""

import os
import secrets
import signal
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unhiss.atomic import check_writable
from unhiss.data.files import GENERATED_MARKER
from unhiss.log import log
from unhiss.playground.addresses import is_this_machine, listen
from unhiss.playground.page import build_page
from unhiss.playground.settings import UPLOAD_MEGABYTES, Settings
from unhiss.playground.studio import Studio

_HERE = Path(__file__).parent
_FILES = "/gradio_api/file"
_PAGE_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
)
_FILE_POLICY = "default-src 'none'; media-src 'self'"  # An upload cannot be a page that runs.


def serve(settings: Settings) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with serving(settings) as address, suppress(KeyboardInterrupt):
        log.info(f"The playground is at {address}. Ctrl-C closes it, and leaves training running.")
        if settings.opens_browser:
            webbrowser.open(address)
        while not threading.Event().wait(1):  # Windows would not interrupt one endless wait.
            pass


@contextmanager
def serving(settings: Settings) -> Iterator[str]:
    """The page's address, for as long as it is served."""
    check_writable(settings.folder, "Set train.root to a folder that you may write in.")
    with tempfile.TemporaryDirectory(prefix="unhiss-", ignore_cleanup_errors=True) as scratch:
        studio = Studio(settings, Path(scratch))
        settings.folder.mkdir(parents=True, exist_ok=True)
        (settings.folder / GENERATED_MARKER).touch()
        # Gradio serves all of this folder, and its usual one holds other programs' uploads too.
        os.environ["GRADIO_TEMP_DIR"] = str(Path(scratch, "uploads"))
        app = _Guard(_application(studio), is_local=not settings.password)
        # Gradio's own `launch` calls itself up, and fails behind a proxy or on a busy machine.
        # Its lifespan would only start its queue, which polls a hundred times a second.
        options = uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1)
        server, listener = uvicorn.Server(options), listen(settings)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield settings.address
        finally:
            server.should_exit = True
            thread.join()


def _application(studio: Studio) -> FastAPI:
    def admits(name: str, password: str) -> bool:
        return secrets.compare_digest(password.encode(), studio.settings.password.encode())

    # Gradio's `css` would rewrite the selectors, and break those that have commas inside.
    style, script = ((_HERE / f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    return gr.mount_gradio_app(
        FastAPI(openapi_url=None),
        build_page(studio),
        "/",
        auth=admits if studio.settings.password else None,
        auth_message="Give any name, and the playground's password.",
        allowed_paths=[str(studio.library.folder), str(studio.scratch)],
        favicon_path=str(_HERE / "icon.svg"),
        max_file_size=UPLOAD_MEGABYTES * 10**6,
        theme=_theme(),
        head=f"<style>{style}</style><script>{script}</script>",
        footer_links=[],
        # The environment could turn each of these on.
        ssr_mode=False,
        mcp_server=False,
        run_history=False,
        enable_monitoring=False,
    )


class _Guard:
    """Refuses other sites' requests and Gradio's fetching of URLs, and keeps the page offline."""

    def __init__(self, app: ASGIApp, is_local: bool) -> None:
        self._app, self._is_local = app, is_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, is_file = Headers(scope=scope), scope["path"].startswith(_FILES)
        host = headers.get("host", "")
        # A site can point its own name at 127.0.0.1, and then counts as the same origin.
        is_foreign = self._is_local and not is_this_machine(urlsplit(f"//{host}").hostname or "")
        is_foreign |= urlsplit(headers.get("origin", f"//{host}")).netloc != host
        if is_foreign or (is_file and "://" in scope["path"]):
            return await PlainTextResponse("Not served.", 403)(scope, receive, send)

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = _FILE_POLICY if is_file else _PAGE_POLICY
                MutableHeaders(scope=message)["Content-Security-Policy"] = policy
            await send(message)

        return await self._app(scope, receive, send_with_policy)


def _theme() -> gr.themes.Base:
    """`page.css` has the colours."""
    mono = ["ui-monospace", "Consolas", "monospace"]
    return gr.themes.Base(primary_hue="rose", font=["system-ui", "sans-serif"], font_mono=mono)
