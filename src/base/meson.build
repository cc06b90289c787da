shared = files(
  'base64.c', 'buffer.c', 'capability.c', 'clock.c', 'disk.c', 'error.c', 'fd.c', 'file.c',
  'memory.c', 'random.c', 'staging.c', 'strings.c', 'terminal.c', 'tree.c', 'units.c',
  'utf8.c',
)
guest_sources += [shared, files('loop_poll.c')]
host_sources += [shared, files('loop_event.c', 'program.c', 'signal_watch.c')]
