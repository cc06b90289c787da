guest_sources += files(
  'allocate.c', 'artifacts.c', 'asks.c', 'calls.c',
  'census.c', 'control.c', 'files.c', 'files_write.c', 'input.c',
  'interpreter.c', 'interpreter_record.c', 'job.c', 'job_attached.c', 'job_call.c', 'job_outcome.c',
  'job_wait.c', 'keepers.c', 'main.c', 'notify.c', 'output.c', 'pressure.c', 'serve.c', 'spawn.c',
  'task.c', 'users.c', 'workload.c',
  'boxes/common.c', 'boxes/container.c', 'boxes/fly.c', 'boxes/in_machine.c', 'boxes/machine.c',
  'boxes/pod.c', 'boxes/serial.c',
  'desktop/calm.c', 'desktop/desktop.c', 'desktop/display.c', 'desktop/keymap.c', 'desktop/x11.c',
  'net/dns.c', 'net/net.c', 'net/sockets.c', 'net/tunnel.c',
  'renames/renames.c',
  'sudo/arguments.c', 'sudo/client.c', 'sudo/service.c',
  'trace/trace.c',
)
