host_sources += files(
  'settings.c',
  'clones.c',
  'ledger.c',
  'power.c',
  'screen.c',
  'vmrun.c',
  'vmware.c',
  'vmx.c',
)
