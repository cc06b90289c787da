host_sources += files(
  'box.c',
  'container.c',
  'disk_count.c',
  'engine.c',
  'flags.c',
  'images.c',
  'labels.c',
  'launch.c',
  'plan.c',
  'site.c',
  'storage.c',
  'supply.c',
)
