"""A running stand-in VM.

    hypervisor ─┬─ holder ── init      namespaces, cgroups and an overlay root
                ├─ Xvnc                with RemoteDisplay.vnc.enabled
                └─ slirp4netns         with a NAT adapter

The hypervisor carries bytes between the serial socket and the pty that is the VM's /dev/ttyS0.
SIGTERM shuts the VM's system down, SIGUSR1 cuts its power, and SIGUSR2 drops the serial socket.
"""
import os
import select
import signal
import socket
import stat
import time

import kernel
from vm import HOME, fault, save

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD)
# The key with which VNC's password files are scrambled, as OpenSSL spells it.
VNC_KEY = "e84ad660c4721ae0"


def make_cgroups(vm):
    """By controller, or under "" for version 2."""
    cgroups = {}
    for item in os.environ["VMWARE_RIG_CGROUPS"].split():
        controller, _, parent = item.partition(":")
        cgroups[controller] = f"{parent}/vm-{os.getpid()}"
        os.mkdir(cgroups[controller])
    limit = (f"{cgroups['memory']}/memory.limit_in_bytes" if "memory" in cgroups
             else f"{cgroups['']}/memory.max")
    with open(limit, "w") as file:
        file.write(f"{vm.keys['memsize']}M")
    return cgroups


def remove_cgroups(cgroups):
    for top in cgroups.values():
        for folder, _, _ in os.walk(top, topdown=False):
            try:
                os.rmdir(folder)
            except OSError:
                pass  # Something is still ending. The rig removes what is left.


def boot(vm, cgroups, tty):
    os.umask(0)
    kernel.call("mount", None, "/", None, kernel.PRIVATE_TREE, None)
    os.chdir(vm.folder)
    work = f"work-{time.time_ns()}"
    for folder in ("top", work):
        os.makedirs(folder, 0o755, exist_ok=True)
    # Volatile, or each sync in a VM would write out the whole host's disk.
    kernel.mount("overlay", "root", f"lowerdir={':'.join(vm.disks['layers'])},upperdir=top,"
                 f"workdir={work},redirect_dir=on,index=off,volatile")
    os.chdir("root")
    kernel.mount("proc", "proc")
    kernel.mount("sysfs", "sys")
    kernel.mount("tmpfs", "dev", "mode=755")
    os.mknod("dev/null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    if vm.is_on("serial0.present"):
        os.mknod("dev/ttyS0")
        kernel.call("mount", tty, "dev/ttyS0", None, kernel.BIND, None)
    if "" in cgroups:
        kernel.mount("cgroup2", "sys/fs/cgroup")
        os.mkdir("sys/fs/cgroup/system")
    else:
        kernel.mount("tmpfs", "sys/fs/cgroup")
        for controller in cgroups:
            kernel.mount("cgroup", f"sys/fs/cgroup/{controller}", controller)
    if vm.is_on("remotedisplay.vnc.enabled"):
        os.makedirs("tmp/.X11-unix", exist_ok=True)
        kernel.call("mount", f"{vm.folder}/x11", "tmp/.X11-unix", None, kernel.BIND, None)
    kernel.call("pivot_root", ".", ".")
    kernel.call("umount2", ".", kernel.DETACH)
    os.chdir("/")


def be_init():
    """Reaps, and on SIGTERM gives every process the chance to end."""
    ending = False
    while True:
        if signal.sigwait(SIGNALS) == signal.SIGTERM:
            ending = True
            try:
                os.kill(-1, signal.SIGTERM)
            except ProcessLookupError:
                return
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            if ending:
                return


def fork(body, *args):
    """Runs a function in a child that ends with us."""
    pid = os.fork()
    if pid:
        return pid
    try:
        kernel.die_with_parent()
        body(*args)
    except Exception as error:
        os.write(2, f"{error!r}\n".encode())
    finally:
        os._exit(0)


def hold(vm, cgroups, tty, news):
    def start_init():
        own_pid = os.readlink("/proc/self")
        boot(vm, cgroups, tty)
        os.write(news, own_pid.encode())
        os.closerange(3, 1024)
        be_init()

    kernel.join(cgroups.values())
    kernel.call("unshare", kernel.PID | kernel.OTHERS)
    init = fork(start_init)
    os.closerange(3, 1024)
    os.waitpid(init, 0)


def run(*words):
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.execvp(words[0], words)


def start_helper(body, *args):
    """Waits until it has written to the descriptor that is its last argument."""
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    pid = fork(body, *args, writer)
    os.close(writer)
    said = os.read(reader, 100)
    if not said:
        raise OSError(f"{body.__name__} failed")
    return pid, said


def serve_screen(vm, ready):
    import subprocess
    password = vm.keys.get("remotedisplay.vnc.password", "").encode()[:8].ljust(8, b"\0")
    scrambled = subprocess.run(
        ["openssl", "enc", "-des-ecb", "-provider", "legacy", "-provider", "default", "-nopad",
         "-K", VNC_KEY], input=password, stdout=subprocess.PIPE, check=True).stdout
    os.chdir(vm.folder)
    kernel.call("unshare", 0x20000)
    kernel.call("mount", None, "/", None, kernel.PRIVATE_TREE, None)
    kernel.mount("tmpfs", "/tmp")
    os.mkdir("/tmp/.X11-unix")
    kernel.call("mount", "x11", "/tmp/.X11-unix", None, kernel.BIND, None)
    # Whatever the .vmx says, no test may listen beyond loopback.
    run("Xvnc", ":0", "-geometry", "800x600", "-depth", "24", "-ac", "-nolisten", "local",
        "-interface", "127.0.0.1", "-rfbport", vm.keys["remotedisplay.vnc.port"],
        "-SecurityTypes", "VncAuth", f"-Password={scrambled.hex()}", "-displayfd", str(ready))


def serve_nat(init, ready):
    run("slirp4netns", "--configure", "--disable-host-loopback", f"--ready-fd={ready}", str(init),
        "eth0")


class Line:
    """The serial port. What the VM sends while nobody is connected is lost."""

    def __init__(self, path, master):
        self.path, self.master = path, master
        self.due = time.monotonic() + (fault("late_serial") or 0)
        self.noise = fault("noise")
        self.countdown, self.hits = self.noise, 0
        self.server = self.peer = None
        self.inward = self.outward = b""

    def spoil(self, data):
        """Once in every `noise` bytes: changes a byte, loses some, or adds some, in turn."""
        if not self.noise:
            return data
        self.countdown -= len(data)
        if self.countdown > 0:
            return data
        self.countdown, self.hits = self.noise + self.hits * 97 % 4096, self.hits + 1
        save(f"{HOME}/noise.json", self.hits)
        at = len(data) // 2
        middle = (bytes([data[at] ^ 0x10]), b"", b"\r\nlogin: \xc5\x0b\xb1")[self.hits % 3]
        return data[:at] + middle + data[at + 1:]

    def drop(self):
        if self.peer:
            self.peer.close()
        self.peer, self.inward, self.outward = None, b"", b""

    def step(self, wakeup):
        if not self.server and time.monotonic() >= self.due:
            self.server = socket.socket(socket.AF_UNIX)
            self.server.bind(self.path)
            self.server.listen()
        readers = [wakeup, not self.outward and self.master,
                   (not self.inward and self.peer) if self.peer else self.server]
        writers = [self.inward and self.master, self.outward and self.peer]
        readable, writable, _ = select.select(
            [one for one in readers if one], [one for one in writers if one], [],
            None if self.server else 0.1)
        try:
            self.carry(readable, writable)
        except ConnectionError:
            self.drop()
        return os.read(wakeup, 100) if wakeup in readable else b""

    def carry(self, readable, writable):
        if self.master in readable:
            data = os.read(self.master, 65536)
            self.outward = self.spoil(data) if self.peer else b""
        if self.master in writable:
            self.inward = self.inward[os.write(self.master, self.inward):]
        if self.peer in writable:
            self.outward = self.outward[self.peer.send(self.outward):]
        if self.peer in readable:
            data = self.peer.recv(65536)
            if not data:
                raise ConnectionError
            self.inward = self.spoil(data)
        if self.server in readable:
            self.peer = self.server.accept()[0]
            self.peer.setblocking(False)


def supervise(line, holder, init):
    wakeup, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker)
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    init_fd = os.pidfd_open(init)
    while not os.waitpid(holder, os.WNOHANG)[0]:
        for number in line.step(wakeup):
            if number == signal.SIGUSR2:
                line.drop()
            elif number != signal.SIGCHLD:
                try:
                    signal.pidfd_send_signal(
                        init_fd, signal.SIGKILL if number == signal.SIGUSR1 else number)
                except ProcessLookupError:
                    pass


def live(vm, started):
    """The hypervisor's life. Writes to `started` once the VM is on."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    os.makedirs(f"{vm.folder}/x11", exist_ok=True)
    note, helpers, cgroups = f"{HOME}/running/{os.getpid()}.json", [], make_cgroups(vm)
    try:
        master, slave = os.openpty()
        os.set_blocking(master, False)
        holder, said = start_helper(hold, vm, cgroups, os.ttyname(slave))
        init = int(said)
        inner = [f"{cgroups['']}/system"] if "" in cgroups else list(cgroups.values())
        for pid in (holder, init) if "" in cgroups else ():
            with open(f"{inner[0]}/cgroup.procs", "w") as file:
                file.write(str(pid))
        if vm.is_on("remotedisplay.vnc.enabled"):
            helpers.append(start_helper(serve_screen, vm)[0])
        if any(key.startswith("ethernet") and key.endswith(".present") and vm.is_on(key)
               for key in vm.keys):
            helpers.append(start_helper(serve_nat, init)[0])
        save(note, {"vmx": vm.vmx, "pid": os.getpid(), "init": init, "cgroups": inner,
                    "since": time.time()})
        line = Line(vm.keys["serial0.filename"], master)
        os.write(started, b"1")
        supervise(line, holder, init)
    finally:
        for pid in helpers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        remove_cgroups(cgroups)
        if os.path.exists(note):
            os.unlink(note)
