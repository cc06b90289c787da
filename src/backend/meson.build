host_sources += files(
  'backend.c',
  'capture.c',
  'disk_gauge.c',
  'driver.c',
  'remote_image.c',
)
foreach backend : ['native', 'container', 'kubernetes', 'qemu', 'vmware', 'fly']
  subdir(backend)
endforeach
