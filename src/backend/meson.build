host_sources += files(
  'backend.c', 'disk_gauge.c', 'nat.c',
  'container/container.c', 'container/engine.c', 'container/labels.c', 'container/launch.c',
  'container/plan.c', 'container/settings.c', 'container/storage.c',
  'fly/api.c', 'fly/fly.c', 'fly/machine.c', 'fly/settings.c',
  'kubernetes/configmap.c', 'kubernetes/kubectl.c', 'kubernetes/kubernetes.c',
  'kubernetes/manifest.c', 'kubernetes/pod.c', 'kubernetes/settings.c', 'kubernetes/status.c',
  'native/asks.c', 'native/devices.c', 'native/packages.c',
  'native/cgroup.c', 'native/delegation.c', 'native/diagnose.c', 'native/grant_survey.c',
  'native/launch.c', 'native/live.c', 'native/live_survey.c', 'native/scope.c',
  'native/meter.c', 'native/native.c', 'native/rootfs.c', 'native/show.c', 'native/workspace.c',
  'native/writable.c',
  'qemu/cache.c', 'qemu/disks.c', 'qemu/hardware.c', 'qemu/jail.c', 'qemu/kernel.c',
  'qemu/machine.c', 'qemu/monitor.c', 'qemu/qemu.c', 'qemu/settings.c',
  'vmware/clones.c', 'vmware/power.c', 'vmware/settings.c', 'vmware/vmware.c', 'vmware/vmx.c',
)
helper_programs += [['cubby-fly', files('fly/tool/main.c'), [dependency('libcurl', version: '>=7.66')]]]
