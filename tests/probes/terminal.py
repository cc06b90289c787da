"""Runs a program on a terminal and plays a script against it; prints the transcript as JSON.

The script, on stdin, is a list of ["expect", TEXT], ["send", TEXT], ["pause"] and
["resize", ROWS, COLUMNS].
"""
import fcntl
import json
import os
import pty
import select
import struct
import sys
import termios
import time

script = json.load(sys.stdin)
pid, master = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
transcript, position = b"", 0


def read_until(done):
    global transcript
    deadline = time.time() + 60
    while not done() and select.select([master], [], [], max(deadline - time.time(), 0))[0]:
        try:
            transcript += os.read(master, 65536)
        except OSError:
            break


for action, *values in script:
    if action == "send":
        os.write(master, values[0].encode())
    elif action == "pause":
        time.sleep(0.3)
    elif action == "resize":
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", *values, 0, 0))
    else:
        wanted = values[0].encode()
        read_until(lambda: wanted in transcript[position:])
        if wanted not in transcript[position:]:
            sys.exit(f"never saw {wanted!r} in {transcript!r}")
        position = transcript.index(wanted, position) + len(wanted)
read_until(lambda: False)
print(json.dumps({
    "transcript": transcript.decode(errors="replace"),
    "status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]),
    "cooked": bool(termios.tcgetattr(master)[3] & termios.ICANON),
}))
