host_sources += files(
  'thread.c', 'wording.c',
  'agent/home.c', 'agent/keys.c', 'agent/table.c',
  'cli/agent.c', 'cli/arguments.c', 'cli/audit.c', 'cli/doctor.c', 'cli/e2b.c',
 'cli/help.c', 'cli/image.c', 'cli/install.c',
  'cli/network.c', 'cli/plugin.c', 'cli/print.c', 'cli/review.c', 'cli/run.c', 'cli/sandboxes.c', 'cli/serve.c',
  'cli/wrap.c',
  'dashboard/actions.c', 'dashboard/changes.c', 'dashboard/page.c',
  'install/clients.c', 'install/edit.c', 'install/secrets.c', 'install/variables.c',
  'mcp/calls.c', 'mcp/elicitation.c', 'mcp/revision.c', 'mcp/session.c', 'mcp/stdio.c',
  'plugin/inputs.c', 'plugin/launcher.c', 'plugin/limits.c', 'plugin/listing.c', 'plugin/output.c', 'plugin/skills.c', 'plugin/wiring.c',
  'profiles/code/files.c', 'profiles/code/profile.c', 'profiles/code/sessions.c',
  'profiles/command.c', 'profiles/profile.c', 'profiles/state.c',
  'profiles/computer/flags.c', 'profiles/computer/profile.c',
  'profiles/llm/execute.c', 'profiles/llm/libraries.c', 'profiles/llm/profile.c',
  'profiles/vm/audit.c', 'profiles/vm/desktop.c', 'profiles/vm/jobs.c', 'profiles/vm/lifecycle.c',
  'profiles/vm/profile.c',
  'tools/arguments.c', 'tools/call.c', 'tools/code.c', 'tools/dashboard.c', 'tools/desktop.c',
  'tools/files.c', 'tools/jobs.c', 'tools/lifecycle.c', 'tools/network.c', 'tools/review.c',
  'tools/result.c', 'tools/run.c', 'tools/slow_start.c', 'tools/toolset.c',
  'wrap/check.c', 'wrap/client.c', 'wrap/denials.c', 'wrap/learn.c', 'wrap/package.c',
  'wrap/paths.c', 'wrap/policy.c', 'wrap/program.c', 'wrap/relay.c', 'wrap/server.c',
  'wrap/session.c', 'wrap/wrap.c',
)
http_sources = files(
  'http/metrics.c', 'http/peers.c', 'http/posts.c', 'http/request.c', 'http/server.c', 'http/tokens.c',
  'e2b/builds.c', 'e2b/call.c', 'e2b/code.c', 'e2b/files.c', 'e2b/formats.c', 'e2b/leases.c', 'e2b/listing.c',
  'e2b/metrics.c', 'e2b/multipart.c', 'e2b/network.c', 'e2b/ports.c', 'e2b/processes.c', 'e2b/routes.c',
  'e2b/sandboxes.c', 'e2b/serve.c', 'e2b/steps.c', 'e2b/stored.c', 'e2b/transfers.c',
)
http_dependencies = [dependency('libmicrohttpd', version: '>=0.9.71'), dependency('gnutls'), dependency('zlib')]
helper_programs += [['cubby-http', [files('cli/main.c'), http_sources], http_dependencies]]

host_sources += custom_target('front-scripts',
  input: files('agent/agents.ini', 'e2b/copy_step.sh', 'wrap/scripts/install_npm.sh', 'wrap/scripts/install_uv.sh'),
  output: 'scripts.c', command: [embed, '@INPUT@'], capture: true)
host_sources += custom_target('recipe',
  input: files('../../packaging/recipes/debian-sandbox.sh'),
  output: 'recipe.c', command: [embed, '@INPUT@'], capture: true)

# The page is bundled with xterm.js, which npm fetches into web/node_modules if it is not there.
host_sources += custom_target('web', input: files('../../web/main.js', '../../web/package-lock.json'),
  output: 'web.c', depfile: 'web.d',
  command: [find_program('dashboard/embed.sh'), '@INPUT0@', '@OUTPUT@', '@DEPFILE@'])
