host_sources += files(
  'deadlines.c', 'environment.c', 'expiry.c', 'keeper.c', 'limit_watch.c', 'loss_log.c',
  'published.c', 'reconnect.c', 'refusals.c', 'socket_owner.c', 'sockets.c', 'supervisor.c',
  'supervisor_net.c', 'worker.c', 'worker_net.c',
  'egress/connection.c', 'egress/dial.c', 'egress/egress.c', 'egress/evdns_library.c',
  'egress/forward.c', 'egress/host_tally.c', 'egress/http.c', 'egress/rebuff.c',
  'egress/resolver.c', 'egress/tls.c', 'egress/upstream.c',
)
# Needed at run time, but not linked: see egress/evdns_library.h.
host_dependencies += dependency('libevent_extra').partial_dependency(compile_args: true)
