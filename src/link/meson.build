shared = files(
  'account.c', 'framer.c', 'link.c', 'message.c', 'project.c', 'relay.c', 'resume.c', 'transfer.c', 'wire.c',
)
guest_sources += shared
host_sources += shared
