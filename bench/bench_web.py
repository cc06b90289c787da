"""Large downloads through web mode, plain and intercepted, against the same made directly."""

import os
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from harness import Server, medians, peak_memory_mib, report, spawn

# Routed locally, in a namespace with no way out, but no interface's: so it counts as public.
ADDRESS = "203.0.113.1"
SET_UP = f'ip link set lo up && ip route add local {ADDRESS} dev lo && exec "$@"'
BLOCK = bytes(1 << 20)
SMALL_MIB, LARGE_MIB = 64, 2048


def serve(listener: socket.socket) -> None:
    """Answers GET /N with N MiB."""
    while True:
        with listener.accept()[0] as client:
            count = int(client.recv(4096).split()[1][1:])
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (count * len(BLOCK)))
            for _ in range(count):
                client.sendall(BLOCK)


def download(mib: int, scheme: str = "http") -> list[str]:
    return ["/usr/bin/curl", "-fsS", "--noproxy", "*", "-o", "/dev/null",
            f"{scheme}://{ADDRESS}/{mib}"]


def measure_interception(folder: str) -> None:
    key, certificate = f"{folder}/key.pem", f"{folder}/certificate.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=bench",
                    "-addext", f"subjectAltName=IP:{ADDRESS}", "-keyout", key, "-out", certificate],
                   check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    listener = context.wrap_socket(socket.create_server((ADDRESS, 443)), server_side=True)
    threading.Thread(target=serve, args=[listener], daemon=True).start()
    os.environ.update(SSL_CERT_FILE=certificate, TOKEN="made-up-0123456789abcdefghijklmnopqrstuv")
    command = download(LARGE_MIB // 2, "https")
    with Server("--network", "web", "--secret", f"TOKEN@{ADDRESS}") as server:
        box = server.call("sandbox_create")["sandbox_id"]
        ours, direct = medians([lambda: server.call("sandbox_run", sandbox_id=box, args=command),
                                spawn([*command, "--cacert", certificate])], rounds=5)
    report(f"download {LARGE_MIB // 2} MiB, intercepted and masked", ours, "curl with TLS", direct,
           "target: 2x or less")


def measure() -> None:
    os.environ["no_proxy"] = "*"
    threading.Thread(target=serve, args=[socket.create_server((ADDRESS, 80))], daemon=True).start()
    with Server("--network", "web") as server:
        box = server.call("sandbox_create")["sandbox_id"]
        server.call("sandbox_run", sandbox_id=box, args=download(SMALL_MIB))
        before = peak_memory_mib()
        ours, direct = medians([
            lambda: server.call("sandbox_run", sandbox_id=box, args=download(LARGE_MIB)),
            spawn(download(LARGE_MIB))], rounds=5)
        report(f"download {LARGE_MIB} MiB in web mode", ours, "curl over loopback", direct,
               "target: 2.5x or less")
        print(f"  peak memory of a cubby process: {before:.1f} MiB after {SMALL_MIB} MiB, "
              f"{peak_memory_mib():.1f} MiB after {LARGE_MIB} MiB", flush=True)


def run(_scratch: Path) -> None:
    user = ["--map-user=1000", "--map-group=1000", "--keep-caps"] if os.geteuid() else []
    subprocess.run(["unshare", *user, "--net", "sh", "-c", SET_UP, "sh",
                    sys.executable, "-B", __file__], check=True)


if __name__ == "__main__":
    measure()
    with tempfile.TemporaryDirectory() as scratch:
        measure_interception(scratch)
