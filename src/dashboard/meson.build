host_sources += files('browser.c', 'page.c')

web = []
foreach name : ['theme.css', 'layout.css', 'panes.css',
                'dom.js', 'format.js', 'icons.js', 'widgets.js', 'transport.js', 'computers.js',
                'state.js', 'dialog.js', 'transcript.js', 'follow.js', 'actions.js', 'terminal.js',
                'jobs.js', 'files.js', 'changes.js', 'checkpoints.js', 'network.js', 'screen.js',
                'detail.js', 'list.js', 'main.js']
  web += files('../../web' / name)
endforeach
host_sources += custom_target('web', input: web, output: 'web.c',
  command: [find_program('embed.sh'), '@INPUT@'], capture: true)
