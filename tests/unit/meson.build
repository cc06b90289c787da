# One program for each test_*.c here. Without cmocka there are none.
cmocka = dependency('cmocka', required: false)
if cmocka.found()
  found = run_command('sh', '-c', 'cd "$1" && ls test_*.c', 'sh', meson.current_source_dir(), check: false)
  foreach source : found.stdout().split()
    name = source.split('.')[0]
    extra = { 'test_output': files('../../src/guest/output.c'), 'test_desktop': rfb_sources }.get(name, [])
    fakes = name == 'test_lifetimes' ? ['-Wl,--wrap=backend_find'] : []
    test(name, executable(name, source, extra, dependencies: [host, cmocka, nettle], link_args: fakes),
      timeout: 300)
  endforeach
endif
