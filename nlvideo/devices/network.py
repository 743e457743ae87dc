"""Which network interface the ranks talk over."""

import fcntl
import ipaddress
import socket
import struct
from contextlib import suppress
from pathlib import Path

_GET_ADDRESS = 0x8915  # Linux's SIOCGIFADDR
_ROUTES = Path("/proc/net/route")


def interface_towards(host: str) -> str | None:
    """Gloo would bind to whatever this machine's name resolves to, which is often 127.0.1.1."""
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # this only looks up the route, and sends nothing
        own = probe.getsockname()[0]
        meant_as_local = host == "localhost" or host.startswith("127.")
        if ipaddress.ip_address(own).is_loopback and not meant_as_local:
            return _default_interface()  # this is the first node, and it resolves its own name so
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                answer = fcntl.ioctl(probe, _GET_ADDRESS, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == own:
                    return name
    return None


def _default_interface() -> str | None:
    routes = (line.split() for line in _ROUTES.read_text().splitlines()[1:])
    return next((name for name, destination, *_ in routes if not int(destination, 16)), None)
