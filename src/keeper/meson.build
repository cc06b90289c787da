host_sources += files(
  'deadlines.c', 'expiry.c', 'keeper.c', 'limit_watch.c', 'published.c', 'reconnect.c',
  'refusals.c', 'sockets.c', 'supervisor.c', 'worker.c',
  'egress/connection.c', 'egress/dial.c', 'egress/egress.c', 'egress/evdns_library.c',
  'egress/forward.c', 'egress/host_tally.c', 'egress/http.c', 'egress/resolver.c', 'egress/tls.c',
  'egress/upstream.c',
)
# Needed at run time, but not linked: see egress/evdns_library.h.
host_dependencies += dependency('libevent_extra').partial_dependency(compile_args: true)
