host_sources += files(
  'asking.c', 'checkpoints.c', 'copy.c', 'create.c', 'discover.c', 'environment.c', 'excerpt.c',
  'file_streams.c', 'files.c', 'gate.c', 'images.c', 'jobs.c', 'lifecycle.c',
  'network.c', 'one_off.c', 'outcome.c', 'pause.c',
  'project.c', 'project/fetch.c', 'project/review.c', 'project/shared.c', 'project/sync.c',
  'sandbox.c', 'screen.c', 'secrets.c', 'status.c',
  'terminal.c', 'terminal_keys.c', 'ticket.c', 'trace.c',
  'code/install.c', 'code/run.c',
  'desktop/input.c', 'desktop/keys.c', 'desktop/viewer.c',
)
rfb_sources = files('desktop/tool/rfb.c')
nettle = dependency('nettle')
helper_programs += [['cubby-screen', [files('desktop/tool/main.c'), rfb_sources],
  [dependency('libpng16'), nettle]]]

embed = find_program('code/embed.sh')
host_sources += custom_target('scripts', output: 'scripts.c', command: [embed, '@INPUT@'],
  capture: true, input: files(
  'code/scripts/MavenFetch.java', 'code/scripts/install.sh', 'code/scripts/run.sh',
  'code/scripts/runner.R',
  'code/scripts/node/live.js', 'code/scripts/node/modules.js', 'code/scripts/node/names.js',
  'code/scripts/node/notebook.js',
  'code/scripts/node/runner.js', 'code/scripts/node/transform.js', 'code/scripts/node/typescript.js',
  'code/scripts/python/display.py', 'code/scripts/python/installs.py', 'code/scripts/python/live.py',
  'code/scripts/python/magics.py', 'code/scripts/python/notebook.py',
 'code/scripts/python/plots.py', 'code/scripts/python/pools.py',
  'code/scripts/python/report.py', 'code/scripts/python/runner.py',
  'project/follow.sh', '../storage/image/packages.sh',
))
