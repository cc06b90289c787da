host_sources += files(
  'audit.c', 'json.c', 'losses.c', 'record.c', 'settings.c', 'settings_desktop.c',
  'settings_http.c', 'settings_network.c', 'settings_table.c', 'store.c', 'text_file.c',
)
