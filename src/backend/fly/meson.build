host_sources += files(
  'settings.c',
  'api.c',
  'box.c',
  'claim.c',
  'config.c',
  'console.c',
  'fly.c',
  'machine.c',
  'pace.c',
  'site.c',
  'size.c',
  'token.c',
)
helper_programs += [['cubby-fly', files('tool/main.c'), [dependency('libcurl', version: '>=7.66')]]]
