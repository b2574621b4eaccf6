"""The frame of every page: it runs no script and fetches nothing from the network."""

from html import escape

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 0 auto; padding: 1rem }
h1, h3, p, figcaption { overflow-wrap: anywhere }
h1 { font-size: 1.35rem; margin: 0 } p { margin: .3rem 0 }
figure { margin: 0; min-width: 0; align-self: end }
.note { font-size: .85rem; opacity: .8 }
img, audio { display: block; width: 100% } img { height: auto; border-radius: .3rem }
audio { height: 2.4rem; margin-top: .2rem }
"""


def webpage(title: str, body: str, style: str, media: str) -> bytes:
    """`body` is HTML. `media` is where sounds may come from, as a Content Security Policy says."""
    policy = f"default-src 'none'; img-src data:; media-src {media}; style-src 'unsafe-inline'"
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="unhiss-format-version" content="1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<title>{escape(title)}</title><style>{_STYLE}{style}</style><h1>{escape(title)}</h1>"
        f"{body}</html>\n"
    ).encode(errors="replace")
