"""A script: make a seal's namespaces and sockets, and pass them out. It runs without site-packages.

Inside, every address is local, and nftables holds back the first packet of each connection for the gateway to rule on.
proxy/forward/tap.py is the other end of that.
"""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_SECOND_ADDRESS = {socket.AF_INET: "127.0.0.2", socket.AF_INET6: "2001:2::"}
_TRANSPARENT = {socket.AF_INET: (socket.IPPROTO_IP, 19), socket.AF_INET6: (socket.IPPROTO_IPV6, 75)}
_PACKET_INFO = {socket.AF_INET: (socket.IPPROTO_IP, 8), socket.AF_INET6: (socket.IPPROTO_IPV6, 49)}
_NETLINK_NETFILTER = 12

# Mark 1 admits a connection and mark 2 refuses it; 3 is the gateway's own. A server inside is reached without asking.
_RULES = """
table {ip} gateway {{
    chain arriving {{
        type filter hook prerouting priority mangle
        tcp flags & (syn | ack) == syn jump opening
    }}
    chain opening {{
        meta mark 1 meta l4proto tcp tproxy to {listener} accept
        meta mark 2-3 accept
        {ip} daddr {loopback} socket transparent 0 accept
        log group 0 queue-threshold 1 drop
    }}
    chain refusing {{
        type filter hook input priority filter
        meta mark 2 tcp flags & (syn | ack) == syn reject with tcp reset
    }}
    chain leaving {{
        type filter hook output priority filter
        meta l4proto tcp accept
        {ip} daddr {loopback} accept
        udp dport 53 accept
        log group 0 queue-threshold 1 reject
    }}
}}
"""


class _NoTap(Exception):
    pass


def _make(channel: str, *ports: str) -> None:
    try:
        _unshare()
    except OSError as error:
        sys.exit(
            f"the kernel refused a user namespace ({error.strerror}). A container's seccomp profile, or the sysctl "
            "user.max_user_namespaces or kernel.apparmor_restrict_unprivileged_userns, may forbid it"
        )
    try:
        sockets = [socket.create_server(("127.0.0.1", int(port)), backlog=2048) for port in ports]
    except OSError as error:
        sys.exit(f"cannot listen inside the namespace ({error.strerror})")
    _open_low_ports()
    why_no_tap = ""
    try:
        sockets += _tap()
    except _NoTap as error:
        why_no_tap = str(error)
    namespaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "net")]
    descriptors = [*namespaces, *map(socket.socket.fileno, sockets)]
    gateway = socket.socket(fileno=int(channel))
    socket.send_fds(gateway, [f"{why_no_tap}\n".encode()], descriptors)
    for inner in sockets:
        inner.close()
    _supply_sockets(gateway)
    os._exit(0)  # the gateway waits for this, and there is nothing to tidy


def _supply_sockets(gateway: socket.socket) -> None:
    """The gateway cannot make a socket in here, so it asks for one, by its family, to reach a server inside."""
    while family := gateway.recv(1):
        with socket.socket(family[0]) as inner:
            socket.send_fds(gateway, [family], [inner.fileno()])


def _unshare() -> None:
    user = os.geteuid()
    group = os.getegid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _open_low_ports() -> None:
    """The command has no capability over this network, even as root, yet may want to listen on port 80."""
    try:
        with open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "w") as file:
            file.write("0")
    except OSError:
        pass  # containers mount it read-only


def _tap() -> list[socket.socket]:
    """The packet log, then three sockets for each address family."""
    families = [family for family in _LOOPBACK if _has_loopback(family)]
    rules = ""
    try:
        sockets = [_packet_log()]
        for family in families:
            listener = _transparent_listener(family)
            sockets += [listener, _name_server(family), socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW)]
            port = listener.getsockname()[1]
            if family == socket.AF_INET:
                rules += _RULES.format(ip="ip", loopback="127.0.0.0/8", listener=f"127.0.0.1:{port}")
            else:
                rules += _RULES.format(ip="ip6", loopback="::1", listener=f"[::1]:{port}")
    except OSError as error:
        raise _NoTap(f"the kernel lacks netfilter's packet log or transparent sockets ({error.strerror})") from None
    _load(rules)
    try:
        for family in families:
            _make_every_address_local(family)
            _add_second_address(family)
    except OSError as error:
        sys.exit(f"cannot add a route or an address inside the namespace ({error.strerror})")
    return sockets


def _has_loopback(family: socket.AddressFamily) -> bool:
    try:
        with socket.socket(family) as probe:
            probe.bind((_LOOPBACK[family], 0))
    except OSError:
        return False
    return True


def _transparent_listener(family: socket.AddressFamily) -> socket.socket:
    listener = socket.socket(family)
    listener.setsockopt(*_TRANSPARENT[family], 1)
    listener.bind((_LOOPBACK[family], 0))
    listener.listen(2048)
    return listener


def _name_server(family: socket.AddressFamily) -> socket.socket:
    server = socket.socket(family, socket.SOCK_DGRAM)
    if family == socket.AF_INET6:
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    server.setsockopt(*_TRANSPARENT[family], 1)  # to answer from whichever address was asked
    server.setsockopt(*_PACKET_INFO[family], 1)
    server.bind(("", 53))
    return server


def _load(rules: str) -> None:
    folders = [*os.get_exec_path(), "/usr/sbin", "/sbin"]
    programs = [os.path.join(folder, "nft") for folder in folders if os.path.isabs(folder)]
    nft = next((program for program in programs if os.access(program, os.X_OK)), None)
    if nft is None:
        raise _NoTap("nft is missing (install the package nftables)")
    _keep_capabilities()
    errors, their_errors = os.pipe()
    try:
        child = os.posix_spawn(nft, [nft, rules], {}, file_actions=[(os.POSIX_SPAWN_DUP2, their_errors, 2)])
    except OSError as error:
        raise _NoTap(f"nft cannot be run ({error.strerror})") from None
    os.close(their_errors)
    with open(errors, errors="replace") as file:
        cause = file.read().partition("\n")[0]
    if os.waitpid(child, 0)[1]:
        raise _NoTap(f"the kernel refused nftables' tproxy, socket, log or reject ({cause[:200]})")


def _keep_capabilities() -> None:
    """Make CAP_NET_ADMIN ambient, or nft would lose it at exec for any user but root."""
    import ctypes

    libc = ctypes.CDLL(None)
    net_admin = 12
    header = struct.pack("Ii", 0x20080522, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable; twice
    libc.capget(header, sets)
    sets[2] |= 1 << net_admin
    libc.capset(header, sets)
    libc.prctl(47, *map(ctypes.c_ulong, (2, net_admin, 0, 0)))  # PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE


def _packet_log() -> socket.socket:
    log = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
    log.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    group = struct.pack("!BBH", socket.AF_UNSPEC, 0, 0)
    bind = _attribute(1, b"\x01")  # NFULA_CFG_CMD
    copy_packets = _attribute(2, struct.pack("!IBx", 2048, 2))  # NFULA_CFG_MODE
    _request(log, 0x401, 0, group + bind + copy_packets)  # NFULNL_MSG_CONFIG
    return log


def _make_every_address_local(family: socket.AddressFamily) -> None:
    """As `ip route add local default dev lo src LOOPBACK table local`."""
    route = struct.pack("8BI", family, 0, 0, 0, 255, 3, 254, 2, 0)  # local table, boot, host scope, local type
    device = _attribute(4, struct.pack("I", socket.if_nametoindex("lo")))  # RTA_OIF
    source = _attribute(7, socket.inet_pton(family, _LOOPBACK[family]))  # RTA_PREFSRC
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as routes:
        _request(routes, 24, 0x400, route + device + source)  # RTM_NEWROUTE, NLM_F_CREATE


def _add_second_address(family: socket.AddressFamily) -> None:
    """glibc looks up no name for a family (AI_ADDRCONFIG) whose only address is 127.0.0.1 or ::1."""
    address = socket.inet_pton(family, _SECOND_ADDRESS[family])
    entry = struct.pack("4BI", family, len(address) * 8, 2, 254, socket.if_nametoindex("lo"))  # no DAD, host scope
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as routes:
        _request(routes, 20, 0x400, entry + _attribute(2, address))  # RTM_NEWADDR, NLM_F_CREATE, IFA_LOCAL


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _request(netlink: socket.socket, kind: int, flags: int, body: bytes) -> None:
    acknowledged_request = 5
    netlink.send(struct.pack("IHHII", 16 + len(body), kind, flags | acknowledged_request, 0, 0) + body)
    (code,) = struct.unpack_from("i", netlink.recv(4096), 16)
    if code:
        raise OSError(-code, os.strerror(-code))


if __name__ == "__main__":
    _make(*sys.argv[1:])
