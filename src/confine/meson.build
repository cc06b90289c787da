filter_rules = executable('filter-rules', 'filter_rules.c', 'filter_code.c',
  c_args: ['-D_GNU_SOURCE', '-Wno-missing-field-initializers'],
  dependencies: dependency('libseccomp', version: '>=2.5', native: true),
  override_options: ['b_sanitize=none'], native: true)
filters = custom_target('filters', output: 'filters.c', capture: true,
  command: [filter_rules, host_machine.cpu_family()])
host_sources += filters
# For a guest that makes its own namespaces.
guest_sources += [filters, files('filter.c')]
host_sources += files(
  'filter.c', 'helper.c', 'idmap.c', 'landlock.c', 'mounts.c',
)
