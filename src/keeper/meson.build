host_sources += files(
  'deadlines.c', 'expiry.c', 'keeper.c', 'limit_watch.c', 'published.c', 'reconnect.c',
  'refusals.c', 'sockets.c', 'supervisor.c', 'worker.c', 'worker_clients.c', 'worker_network.c',
  'egress/client.c', 'egress/connection.c', 'egress/egress.c', 'egress/forward.c',
  'egress/host_tally.c', 'egress/http.c', 'egress/tls.c', 'egress/tool/upstream.c',
  'intercept/brief.c', 'intercept/exchange.c', 'intercept/interceptor.c', 'intercept/mask.c',
)
helper_programs += [['cubby-egress',
  files('egress/tool/dial.c', 'egress/tool/main.c', 'egress/tool/resolver.c'),
  [dependency('libevent_extra')]]]
helper_programs += [['cubby-intercept',
  files('intercept/tool/authority.c', 'intercept/tool/bridge.c', 'intercept/tool/main.c',
        'intercept/tool/roots.c'),
  [dependency('openssl', version: '>=3')]]]
