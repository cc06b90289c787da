host_sources += files(
  'address.c', 'host.c', 'policy.c',
)
