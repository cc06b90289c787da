project('cubby', 'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'])

cc = meson.get_compiler('c')
# Table rows give their first members in order and name the rest.
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', '-Wformat=2', '-Wno-format-nonliteral',
  '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wno-missing-field-initializers',
  '-fstack-protector-strong', '-fstack-clash-protection', language: 'c')
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

config = configuration_data()
config.set_quoted('CUBBY_VERSION', meson.project_version())
libexec = get_option('libexecdir') / 'cubby'
config.set_quoted('CUBBY_LIBEXEC_FROM_BIN', '..' / libexec)
configure_file(output: 'config.h', configuration: config)
includes = include_directories('.', 'src')

# Each folder adds its sources: to the guest, to the host's programs, or to both.
guest_sources = []
host_sources = []
foreach folder : ['base', 'link', 'guest', 'confine']
  subdir('src' / folder)
endforeach

# Static, so that it runs in any image. The sanitizers cannot be linked that way.
# Small, because on Kubernetes it must fit in a ConfigMap of 1 MiB.
guest_script = meson.current_source_dir() / 'src/guest/link.ld'
executable('cubby-guest', guest_sources,
  include_directories: includes,
  c_args: ['-ffunction-sections', '-fdata-sections', '-fPIE', '-Os',
           '-fno-asynchronous-unwind-tables'],
  link_args: ['-static-pie', '-Wl,--gc-sections,--no-eh-frame-hdr', '-T', guest_script],
  link_depends: guest_script,
  override_options: ['b_sanitize=none', 'b_pie=false'],
  install: true, install_dir: libexec)

if get_option('guest_only')
  static_library('filters', filters, include_directories: includes)
  subdir_done()
endif

# Programs in libexec that need libraries which take long to load: [name, sources, dependencies].
helper_programs = []
host_dependencies = [
  dependency('threads'),
  cc.find_library('dl', required: false), # Part of glibc since 2.34.
  dependency('libevent_core'),
  dependency('jansson', version: '>=2.13'),
  dependency('libmd'),
]
foreach folder : ['policy', 'store', 'storage', 'backend', 'keeper', 'sandbox', 'front']
  subdir('src' / folder)
endforeach

host_library = static_library('cubby', host_sources,
  include_directories: includes, dependencies: host_dependencies)
host = declare_dependency(link_with: host_library,
  include_directories: includes, dependencies: host_dependencies)

cubby = executable('cubby', 'src/front/cli/main.c', 'src/front/http/handover.c',
  dependencies: host, install: true)

foreach program : helper_programs
  executable(program[0], program[1], dependencies: [host, program[2]],
    install: true, install_dir: libexec)
endforeach

subdir('packaging')
subdir('tests/unit')
if get_option('fuzz')
  subdir('tests/fuzz')
endif
