host_sources += files(
  'audit.c', 'audit_calls.c', 'document.c', 'ini_file.c', 'json.c', 'losses.c', 'owner.c',
  'record.c', 'settings.c', 'settings_desktop.c', 'settings_http.c', 'settings_network.c',
  'settings_table.c', 'store.c', 'text_file.c',
)
