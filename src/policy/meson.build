host_sources += files(
  'address.c', 'host.c', 'inspection.c', 'policy.c', 'registries.c',
)
