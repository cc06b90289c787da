host_sources += files(
  'backend.c',
  'disk_gauge.c',
  'nat.c',
  'remote_image.c',
)
foreach backend : ['native', 'container', 'kubernetes', 'qemu', 'vmware', 'fly']
  subdir(backend)
endforeach
