"""Where the playground listens."""

import ipaddress
import os
import socket

from unhiss.errors import InputError
from unhiss.playground.settings import Settings


def is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(
            f"Cannot listen on port {port} of {host}: {cause}. If a playground is there already, "
            f"open {settings.address}. Otherwise set another play.port or play.host."
        ) from None
