# One libFuzzer program for every target, which FUZZ_TARGET picks. It needs clang; see run.sh.
fuzz_sources = files('fuzz.c', 'mutate.c', 'documents.c', 'e2b.c', 'engines.c', 'front_ends.c',
  'guest_bytes.c', 'images.c', 'intercept.c', 'layers.c', 'link_frames.c', 'login.c', 'network_bytes.c',
  'processes.c', 'rpc.c', 'stored.c', 'streams.c', 'texts.c', 'tunnel.c', 'workloads.c', 'wrapped.c')
foreach name : ['census', 'desktop/calm', 'desktop/keymap', 'desktop/x11', 'interpreter_record', 'net/dns',
                'net/keystore']
  fuzz_sources += files('../../src/guest' / name + '.c')
endforeach
foreach name : ['credentials', 'digest', 'http', 'login', 'news', 'oci', 'tar', 'unpack']
  fuzz_sources += files('../../src/storage/image/tool' / name + '.c')
endforeach
# Stand-ins take the place of the functions that would reach the network or the host's files.
executable('fuzz', fuzz_sources, http_sources, rfb_sources,
  dependencies: [host, image_tool_dependencies, http_dependencies, nettle],
  link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=remote_dial_start,--wrap=remote_dial_cancel,--wrap=http_fetch',
              '-Wl,--wrap=kubectl_run,--wrap=host_open_project'])
