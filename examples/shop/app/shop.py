"""A shop: a page that takes orders, and a worker that writes their receipts.

The wired connections `orders` and `cache` provide ORDERS_HOST, CACHE_PASSWORD and so on.
"""

import signal
import sys
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from clients import command, put_object, query


def migrate() -> None:
    query(
        "ORDERS",
        "CREATE TABLE IF NOT EXISTS orders "
        "(id serial PRIMARY KEY, item text NOT NULL, status text NOT NULL DEFAULT 'placed')",
    )


def work() -> None:
    while True:
        command("CACHE", "BLPOP", "placed", "5")  # Only a wake-up; orders come from the table.
        for number, item in query("ORDERS", "SELECT id, item FROM orders WHERE status = 'placed'"):
            put_object("RECEIPTS", f"{number}.txt", f"Thank you for buying {item}.\n".encode())
            query("ORDERS", "UPDATE orders SET status = 'sent' WHERE id = $1", number)


class Page(BaseHTTPRequestHandler):
    """`GET /` lists the orders, and `POST /ITEM` places one."""

    def do_GET(self) -> None:
        rows = query("ORDERS", "SELECT item, status FROM orders ORDER BY id")
        items = "".join(f"<li>{escape(item)}: {status}</li>\n" for item, status in rows)
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"<h1>Orders</h1>\n<ul>\n{items}</ul>\n".encode())

    def do_POST(self) -> None:
        query("ORDERS", "INSERT INTO orders (item) VALUES ($1)", unquote(self.path[1:]))
        command("CACHE", "RPUSH", "placed", "1")
        self.do_GET()


def serve() -> None:
    ThreadingHTTPServer(("", 8080), Page).serve_forever()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    {"migrate": migrate, "work": work, "serve": serve}[sys.argv[1]]()
