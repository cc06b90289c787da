// Making, starting and ending sandboxes. Whatever loses something asks first.
import { agree, ask, dismiss, toast } from './dialog.js';
import { focusOn, h } from './dom.js';
import { explain, splitWords, visible } from './format.js';
import { call, memoryOf, offers, refresh, state } from './state.js';
import { ToolError } from './transport.js';
import { bound, field, select } from './widgets.js';

/** @typedef {import('./state.js').Box} Box */

/** @type {Record<string, string>} */
export const NETWORK_NAMES = { none: 'Offline', web: 'Web', nat: 'Full (NAT)' };

/** The modes up to the server's ceiling. @param {string} [also] */
export function networkChoices(also) {
  const modes = Object.keys(NETWORK_NAMES), top = modes.indexOf(state.server?.max_network ?? 'none');
  return modes.filter((mode, index) => index <= top || mode === also).map((mode) => [mode, NETWORK_NAMES[mode]]);
}

/** @param {string} id */
export function choose(id) {
  Object.assign(state, { selected: id, page: 'detail' });
  refresh();
}

/** Calls a tool, and shows the new state and a notice. @param {string} tool @param {object} args @param {string} done */
export async function perform(tool, args, done) {
  await call(tool, args);
  await refresh();
  toast(done);
}

/** @param {string} label @param {string} text */
function optionalNumber(label, text) {
  if (text.trim() && !(Number(text) > 0)) throw new Error(`${label} must be a number above 0, or empty`);
  return text.trim() ? Number(text) : undefined;
}

/** @param {Record<string, string>} form @param {import('./state.js').Server} server */
function resourceFields(form, server) {
  return [
    field('Image', [
      h('input', { ...bound(form, 'image', agree), placeholder: visible(server.image), list: 'images' }),
      h('datalist', { id: 'images' }, server.images.map((value) => h('option', { value }))),
    ]),
    field('Network', select(bound(form, 'network'), networkChoices())),
    form.network === 'web' &&
      h('div.whole', {}, field('Allowed hosts', h('input', { ...bound(form, 'hosts', agree), placeholder: 'All that the server allows' }))),
    field('Memory (MiB)', h('input', { ...bound(form, 'memory', agree), inputmode: 'numeric', placeholder: 'Default' })),
    field('CPUs', h('input', { ...bound(form, 'cpus', agree), inputmode: 'decimal', placeholder: 'Default' })),
    server.projects.length > 1 &&
      h('div.whole', { key: 'project' }, field('Project', select(bound(form, 'project'), server.projects.map((path) => [path, visible(path)])))),
  ];
}

/** @param {Record<string, string>} form */
function resourceArguments(form) {
  return {
    image: form.image.trim() || undefined,
    network: form.network,
    allow_hosts: form.network === 'web' && form.hosts.trim() ? splitWords(form.hosts) : undefined,
    memory_mb: optionalNumber('memory', form.memory),
    cpus: optionalNumber('CPUs', form.cpus),
    project: form.project || undefined,
  };
}

/** @param {string} [from] ID@CHECKPOINT, for a fork. */
export function askToCreate(from) {
  const server = from ? null : state.server;
  const form = {
    name: '', lifetime: 'temporary', image: '', network: server?.network ?? '', hosts: '', memory: '', cpus: '',
    project: server && server.projects.length > 1 ? server.projects[0] : '',
  };
  ask({
    title: from ? `Fork ${from}` : 'New sandbox',
    verb: 'Create',
    body: () => [
      h('div.fields', {},
        field('Name', h('input', { ...bound(form, 'name', agree), placeholder: 'Optional', maxlength: 63 })),
        field('Lifetime', select(bound(form, 'lifetime'), [['temporary', 'Temporary'], ['persistent', 'Persistent']])),
        server && resourceFields(form, server)),
      h('p.hint', {}, form.lifetime === 'temporary'
        ? 'A temporary sandbox ends when it has been idle too long, and may end with this server.'
        : 'A persistent sandbox keeps its files until you delete it.'),
    ],
    run: async () => {
      const { sandbox_id } = await call('sandbox_create', {
        sandbox_id: form.name.trim() || undefined, temporary: form.lifetime === 'temporary', from,
        ...(server && resourceArguments(form)),
      });
      await refresh();
      dismiss();
      state.tab = 'Terminal';
      choose(sandbox_id);
      focusOn('.prompt input');
    },
  });
}

/** Any use starts a sandbox, and unlike a restart it harms none that has started meanwhile. @param {Box} box */
export function start({ sandbox_id }) {
  toast(`Starting ${sandbox_id}\u2026`);
  const [tool, args] = offers('sandbox_list_files') ? ['sandbox_list_files', { path: '/', max_depth: 1 }] : ['sandbox_restart', {}];
  return perform(tool, { sandbox_id, ...args }, `Started ${sandbox_id}`).catch((error) => toast(explain(error)));
}

/** @param {Box} box */
export function askToRestart({ sandbox_id }) {
  ask({
    title: `Restart ${sandbox_id}?`, verb: 'Restart',
    body: () => h('p', {}, 'Every process and job in it ends. Its files stay.'),
    run: () => perform('sandbox_restart', { sandbox_id }, `Restarted ${sandbox_id}`),
  });
}

/** After its files have been replaced, what was shown of them is out of date. @param {string} id */
export function forgetFiles(id) {
  for (const name of ['Files', 'Changes']) memoryOf(id).panes.delete(name);
}

/** @param {Box} box */
export function askToReset({ sandbox_id, project }) {
  ask({
    title: `Reset ${sandbox_id}?`, verb: 'Reset', danger: true,
    body: () => h('p', {}, `Everything written in it is erased${project ? ', unapplied changes to the project too' : ''}. `,
      'It keeps its name, settings and checkpoints.'),
    run: () => perform('sandbox_reset', { sandbox_id, discard: true }, `Reset ${sandbox_id}`).then(() => forgetFiles(sandbox_id)),
  });
}

/** @param {Box} box */
export function askToDelete({ sandbox_id, apply }) {
  const destroy = (/** @type {boolean} */ discard) => perform('sandbox_destroy', { sandbox_id, discard }, `Deleted ${sandbox_id}`);
  const askToDiscard = () => ask({
    title: `Discard the changes in ${sandbox_id}?`, verb: 'Discard and delete', danger: true,
    body: () => h('p', {}, 'It has changes that are not in your project. To keep them, first run ', h('code', {}, apply), '.'),
    run: () => destroy(true),
  });
  ask({
    title: `Delete ${sandbox_id}?`, verb: 'Delete', danger: true,
    body: () => h('p', {}, 'Its processes end, and its files and checkpoints are deleted for good.'),
    run: () => destroy(false).catch((error) => {
      if (!(error instanceof ToolError && error.message.includes('unapplied changes'))) throw error;
      askToDiscard();
    }),
  });
}
