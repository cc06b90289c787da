"""A stand-in for VMware Workstation's vmrun, with the commands that cubby uses.

It always prints its errors on stdout after a line of log, ends with 255, refuses a .vmx with a
repeated key, and leaves its stdout open in a VM that it starts. These faults are chosen in
$VMWARE_RIG_HOME/faults.json:

    hang: [words]        a call hangs if it has one of them; `start` does so after starting the VM
    fail: {word: text}   a call that has the word fails, and {args} in the text is its arguments
    late_tools: seconds  late_serial: seconds
    noise: bytes         the serial line spoils something once in that many
    deaf: true           a soft stop succeeds, and the VM's system ignores it
    respell: true        the list of running VMs reaches them by another path
    bare_exit: true      a guest program's failure has no `Error: `, and the status is 1
"""
import json
import os
import select
import signal
import sys
import time

from vm import HOME, Failure, Vm, fault, running, save

ACCOUNTS = {"root": 0, "tester": 1000}


def hang_if_asked(words):
    if set(words) & set(fault("hang") or ()):
        time.sleep(600)


def show_list(_login):
    names = [f"/.{vmx}" if fault("respell") else vmx for vmx in running()]
    print(f"Total running VMs: {len(names)}", *names, sep="\n")


def list_snapshots(_login, vmx):
    names = list(Vm(vmx).disks["snapshots"])
    print(f"Total snapshots: {len(names)}", *names, sep="\n")


def find_snapshot(vm, name):
    if name not in vm.disks["snapshots"]:
        raise Failure("Invalid snapshot name")
    return vm.disks["snapshots"][name]


def clone(_login, vmx, target, mode, *options):
    source = Vm(vmx)
    chosen = dict(option.split("=", 1) for option in options)
    origin = find_snapshot(source, chosen["-snapshot"])
    if mode != "linked" or os.path.exists(target):
        raise Failure("Unknown error")
    if origin.get("on"):
        raise Failure("The virtual machine should not be powered on. It is already running.")
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open(source.vmx) as old, open(target, "w") as new:
        new.write(old.read())
    save(f"{os.path.dirname(target)}/disks.json", {"layers": origin["layers"], "snapshots": {}})


def snapshot(_login, vmx, name):
    vm = Vm(vmx)
    is_on = vm.vmx in running()
    if name in vm.disks["snapshots"]:
        raise Failure("A snapshot with the name already exists")
    if not is_on and os.path.exists(f"{vm.folder}/top"):
        layer = f"{vm.folder}/{len(vm.disks['layers'])}"
        os.rename(f"{vm.folder}/top", layer)
        vm.disks["layers"].insert(0, layer)
    vm.disks["snapshots"][name] = {"layers": vm.disks["layers"], "on": is_on}
    vm.save()


def delete_snapshot(_login, vmx, name):
    vm = Vm(vmx)
    find_snapshot(vm, name)
    del vm.disks["snapshots"][name]
    vm.save()


def delete_vm(_login, vmx):
    vm = Vm(vmx)
    vm.check_off()
    os.unlink(vm.vmx)  # The other files are left over.


def start(_login, vmx, _mode):
    import machine
    vm = Vm(vmx)
    vm.check_off()
    reader, writer = os.pipe()
    if not os.fork():
        os.setsid()
        os.dup2(os.open(f"{vm.folder}/vmware.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        try:
            machine.live(vm, writer)
        except Exception as error:
            os.write(2, f"{error!r}\n".encode())
        os._exit(0)
    os.close(writer)
    if not os.read(reader, 1):
        with open(f"{vm.folder}/vmware.log") as log:
            raise Failure(f"The operation was canceled {log.read()[-400:]!r}")
    hang_if_asked(["start"])


def stop(_login, vmx, mode):
    if mode == "soft" and fault("deaf"):
        return
    pid_fd = os.pidfd_open(Vm(vmx).note()["pid"])
    signal.pidfd_send_signal(pid_fd, signal.SIGTERM if mode == "soft" else signal.SIGUSR1)
    select.select([pid_fd], [], [])


def log_in(login, vmx):
    """Moves this process into the VM, as the account."""
    import kernel
    note = Vm(vmx).note()
    if time.time() < note["since"] + (fault("late_tools") or 0):
        raise Failure(f"The VMware Tools are not running in the virtual machine: {vmx}")
    if "-gu" not in login:
        raise Failure("Anonymous guest operations are not allowed on this virtual machine")
    if login["-gu"] not in ACCOUNTS or login.get("-gp") != os.environ["VMWARE_RIG_PASSWORD"]:
        raise Failure("Invalid user name or password for the guest OS")
    kernel.join(note["cgroups"])
    kernel.call("setns", os.pidfd_open(note["init"]), kernel.PID | kernel.OTHERS)
    os.umask(0o022)
    os.setgroups([])
    os.setgid(ACCOUNTS[login["-gu"]])
    os.setuid(ACCOUNTS[login["-gu"]])


def copy_in(login, vmx, host_path, guest_path):
    with open(host_path, "rb") as source:
        log_in(login, vmx)
        with open(guest_path, "wb") as target:
            target.write(source.read())


def copy_out(login, vmx, guest_path, host_path):
    with open(host_path, "wb") as target:
        log_in(login, vmx)
        with open(guest_path, "rb") as source:
            target.write(source.read())


def run_script(login, vmx, interpreter, text):
    is_bare = fault("bare_exit")
    log_in(login, vmx)
    script = f"/tmp/vixScript{os.getpid()}"
    with open(script, "w") as file:
        file.write(text)
    if not os.fork():
        for fd in range(3):
            os.dup2(os.open("/dev/null", os.O_RDWR), fd)
        # Tools joins the words for a shell to read again.
        os.execve("/bin/sh", ["sh", "-c", f"{interpreter} {script}"], {"PATH": "/usr/bin:/bin"})
    code = os.waitstatus_to_exitcode(os.wait()[1])
    os.unlink(script)
    if code and is_bare:
        print(f"Guest program exited with non-zero exit code: {code}")
        sys.exit(1)
    if code:
        raise Failure(f"Guest program exited with non-zero exit code: {code}")


COMMANDS = {
    "list": show_list, "listsnapshots": list_snapshots, "clone": clone, "snapshot": snapshot,
    "deletesnapshot": delete_snapshot, "deletevm": delete_vm, "start": start, "stop": stop,
    "copyfilefromhosttoguest": copy_in,
    "copyfilefromguesttohost": copy_out, "runscriptinguest": run_script,
}


def dispatch(args):
    login, words = {}, args
    while words[0] in ("-T", "-gu", "-gp", "-vp"):
        login[words[0]], words = words[1], words[2:]
    with open(f"{HOME}/calls.jsonl", "a") as log:
        log.write(json.dumps(words) + "\n")
    for word, text in (fault("fail") or {}).items():
        if word in words:
            raise Failure(text.format(args=" ".join(args)))
    if words[0] != "start":
        hang_if_asked(words)
    if words[0].lower() not in COMMANDS:
        raise Failure(f"Unrecognized command: {words[0]}")
    try:
        COMMANDS[words[0].lower()](login, *words[1:])
    except FileNotFoundError:
        raise Failure("A file was not found")


def main(args):
    if not args:
        print("vmrun version 1.17.0 build-0 (a stand-in)")
        return 255
    print("Warning: a line that means nothing", file=sys.stderr, flush=True)
    try:
        dispatch(args)
    except Failure as failure:
        print(f"VixLog: a line that comes first\nError: {failure}")
        return 255
    return 0
