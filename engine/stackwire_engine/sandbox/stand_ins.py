"""The images that the sandbox can assemble where their registry is out of reach.

Each has the official image's programs on PATH, its user and its default command. It lacks the
entry point's script.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

PREFIX = "/opt/conda"


@dataclass(frozen=True)
class StandIn:
    """How to make an image of conda-forge's packages."""

    packages: tuple[str, ...]
    """The first is the one that a tag tells the version of."""
    series_digits: int
    """How many numbers of a tag the packages must share. The rest are the newest there are."""
    command: tuple[str, ...]
    entry_point: tuple[str, ...] = ()
    user: tuple[str, int] | None = None
    """The name and number of the account that the official image has for the server."""
    files: Mapping[str, str] = field(default_factory=dict)
    programs: str = f"{PREFIX}/bin"
    stop_signal: str = "SIGTERM"

    def specs(self, tag: str) -> list[str]:
        version = re.match(r"[0-9]+(\.[0-9]+)*", tag.removeprefix("v"))
        series = ".".join(version[0].split(".")[: self.series_digits]) if version else ""
        return [f"{package}={series}" if series else package for package in self.packages]


_NGINX = {
    "usr/local/bin/nginx": (
        f'#!/bin/sh\nexec {PREFIX}/sbin/nginx -e stderr -c /etc/nginx/nginx.conf "$@"\n'
    ),
    "etc/nginx/nginx.conf": f"""user nginx;
pid /tmp/nginx.pid;
error_log stderr notice;
events {{}}
http {{
  include {PREFIX}/etc/nginx/mime.types;
  access_log /dev/stdout;
  client_body_temp_path /tmp/body;
  proxy_temp_path /tmp/proxy;
  fastcgi_temp_path /tmp/fastcgi;
  uwsgi_temp_path /tmp/uwsgi;
  scgi_temp_path /tmp/scgi;
  include /etc/nginx/conf.d/*.conf;
}}
""",
    "etc/nginx/conf.d/default.conf": "server {\n  listen 80;\n  root /usr/share/nginx/html;\n}\n",
    "usr/share/nginx/html/index.html": "<h1>Welcome to nginx!</h1>\n<p>This is a stand-in.</p>\n",
}

STAND_INS = {
    "docker.io/library/postgres": StandIn(
        ("postgresql",), 1, ("postgres",), user=("postgres", 999), stop_signal="SIGINT"
    ),
    "docker.io/library/mysql": StandIn(
        ("mysql-server", "mysql-client"), 2, ("mysqld",), user=("mysql", 999)
    ),
    "docker.io/valkey/valkey": StandIn(
        ("valkey-server",), 1, ("valkey-server",), user=("valkey", 999)
    ),
    "docker.io/library/rabbitmq": StandIn(
        ("rabbitmq-server",),
        1,
        ("rabbitmq-server",),
        user=("rabbitmq", 999),
        # Those in `bin` are wrappers that write beside themselves.
        programs=f"{PREFIX}/lib/rabbitmq/sbin:{PREFIX}/bin",
    ),
    "docker.io/chrislusf/seaweedfs": StandIn(
        ("seaweedfs",), 1, (), entry_point=("weed",), user=("seaweed", 1000)
    ),
    "docker.io/rclone/rclone": StandIn(("rclone",), 1, (), ("rclone",), user=("rclone", 1009)),
    "docker.io/restic/restic": StandIn(("restic",), 2, (), ("restic",)),
    "docker.io/alpine/kubectl": StandIn(("kubernetes-client",), 2, (), ("kubectl",)),
    "docker.io/library/nginx": StandIn(
        ("nginx",), 1, ("nginx", "-g", "daemon off;"), user=("nginx", 101), files=_NGINX
    ),
    "docker.io/library/traefik": StandIn(("traefik",), 2, ("traefik",)),
    "docker.io/library/python": StandIn(("python",), 2, ("python3",)),
}
