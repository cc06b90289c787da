"""The files of a stand-in VM, and the faults that a test has asked for.

Beside the .vmx, disks.json has the overlay layers beneath `top` and those of each snapshot. A
linked clone names its source's folders, so it breaks if the source is deleted, as a real one does.
$VMWARE_RIG_HOME has faults.json, a log of calls, and a note of each running VM.
"""
import json
import os

HOME = os.environ.get("VMWARE_RIG_HOME", "")


class Failure(Exception):
    """What vmrun prints after `Error: `."""


def load(path, missing=None):
    try:
        with open(path) as file:
            return json.load(file)
    except FileNotFoundError:
        return missing


def save(path, value):
    with open(f"{path}.new", "w") as file:
        json.dump(value, file)
    os.rename(f"{path}.new", path)


def fault(name):
    return load(f"{HOME}/faults.json", {}).get(name)


def running():
    """The note of each running VM, by its .vmx."""
    names = [name for name in os.listdir(f"{HOME}/running") if name.endswith(".json")]
    notes = [load(f"{HOME}/running/{name}") for name in names]
    return {note["vmx"]: note for note in notes if note and os.path.exists(f"/proc/{note['pid']}")}


class Vm:
    def __init__(self, vmx):
        self.vmx = os.path.realpath(vmx)
        self.folder = os.path.dirname(self.vmx)
        self.disks = load(f"{self.folder}/disks.json")
        if not self.disks or not os.path.exists(self.vmx):
            raise Failure(f"Cannot open VM: {vmx}, The virtual machine cannot be found")
        self.keys = {}
        with open(self.vmx) as file:
            for line in file:
                key, equals, value = (part.strip() for part in line.partition("="))
                if not equals or key.startswith("#"):
                    continue
                if key.lower() in self.keys:
                    raise Failure(f"Cannot open VM: {vmx}, Cannot read the configuration file")
                plain, *escaped = value.strip('"').split("|")
                self.keys[key.lower()] = plain + "".join(
                    chr(int(part[:2], 16)) + part[2:] for part in escaped)

    def is_on(self, key):
        return self.keys.get(key, "").upper() == "TRUE"

    def save(self):
        save(f"{self.folder}/disks.json", self.disks)

    def note(self):
        note = running().get(self.vmx)
        if not note:
            raise Failure(f"The virtual machine is not powered on: {self.vmx}")
        return note

    def check_off(self):
        if self.vmx in running():
            raise Failure("The virtual machine should not be powered on. It is already running.")
