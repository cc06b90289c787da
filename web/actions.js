// Making, starting and ending sandboxes. Whatever loses something asks first.
import { go } from './address.js';
import { agree, ask, complain, dismiss, toast } from './dialog.js';
import { h } from './dom.js';
import { plural, splitWords, visible } from './format.js';
import { call, findBox, memoryOf, offers, refresh, refreshWork, state } from './state.js';
import { wantsShell } from './terminal.js';
import { bound, checkbox, field, select } from './widgets.js';

/** @typedef {import('./state.js').Box} Box */

/** @type {Record<string, string>} */
export const NETWORK_NAMES = { none: 'Offline', web: 'Web', nat: 'Full (NAT)' };

/** The modes up to the server's ceiling. @param {string} [also] */
export function networkChoices(also) {
  const modes = Object.keys(NETWORK_NAMES), top = modes.indexOf(state.server?.max_network ?? 'none');
  return modes.filter((mode, index) => index <= top || mode === also).map((mode) => [mode, NETWORK_NAMES[mode]]);
}

/** What a sandbox with this network can reach. @param {string | undefined} network @param {string[]} hosts */
export function reachOf(network, hosts) {
  if (network !== 'web') return network === 'nat' ? 'any host and port, the local network too' : 'nothing';
  if (hosts.includes('*')) return 'any public host';
  return visible(hosts.map((host) => (host === 'registries' ? 'the package registries' : host)).join(', ')) || 'no public host';
}

/** @param {Record<string, string>} form @param {Box['policy']} [policy] */
export function hostFields(form, policy) {
  const also = form.network === 'web' && policy?.private.length ? `, and ${visible(policy.private.join(', '))}` : '';
  return [
    form.network === 'web' &&
      h('div.whole', { key: 'hosts' }, field('Allowed hosts', h('input', { ...bound(form, 'hosts', agree), placeholder: 'pypi.org *.github.com, or * for all' }))),
    h('p.whole.outcome', { key: 'reach', role: 'status' }, `It will reach ${reachOf(form.network, splitWords(form.hosts))}${also}.`),
  ];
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
    ...hostFields(form),
    field('Memory (MiB)', h('input', { ...bound(form, 'memory', agree), inputmode: 'numeric', placeholder: 'Default' })),
    field('CPUs', h('input', { ...bound(form, 'cpus', agree), inputmode: 'decimal', placeholder: 'Default' })),
    server.projects.length > 1 &&
      h('div.whole', { key: 'project' }, field('Project', select(bound(form, 'project'), server.projects.map((path) => [path, visible(path)])))),
  ];
}

/** @param {Record<string, string>} form @param {import('./state.js').Server} server */
function resourceArguments(form, { memory_mb: [least, most] }) {
  const memory = optionalNumber('memory', form.memory);
  if (memory && !(Number.isInteger(memory) && memory >= least && memory <= most)) throw new Error(`memory must be from ${least} to ${most} MiB`);
  return {
    image: form.image.trim() || undefined,
    network: form.network,
    allow_hosts: form.network === 'web' ? splitWords(form.hosts) : undefined,
    memory_mb: memory,
    cpus: optionalNumber('CPUs', form.cpus),
    project: form.project || undefined,
  };
}

/** @param {string} [from] ID@CHECKPOINT, for a fork. */
export function askToCreate(from) {
  const server = from ? null : state.server;
  const form = {
    name: '', lifetime: 'temporary', image: '', network: server?.network ?? '', hosts: server?.hosts.join(' ') ?? '', memory: '', cpus: '',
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
        ...(server && resourceArguments(form, server)),
      });
      await refresh();
      dismiss();
      wantsShell.add(sandbox_id);
      go(sandbox_id, 'Terminal');
    },
  });
}

/** Any use starts a sandbox, and unlike a restart it harms none that has started meanwhile. @param {Box} box */
export function start({ sandbox_id }) {
  toast(`Starting ${sandbox_id}\u2026`);
  const [tool, args] = offers('sandbox_list_files') ? ['sandbox_list_files', { path: '/', max_depth: 1 }] : ['sandbox_restart', {}];
  return perform(tool, { sandbox_id, ...args }, `Started ${sandbox_id}`).catch(complain);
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
  const { panes } = memoryOf(id);
  for (const name of ['Files', 'Changes']) {
    panes.get(name)?.forget?.();
    panes.delete(name);
  }
}

/** @param {Box} box */
export function askToReset({ sandbox_id, project }) {
  ask({
    title: `Reset ${sandbox_id}?`, verb: 'Reset', danger: true,
    body: () => h('p', {}, `Everything written in it is erased${project || !state.server ? ', unapplied changes to the project too' : ''}. `,
      'It keeps its name, settings and checkpoints.'),
    run: () => perform('sandbox_reset', { sandbox_id, discard: true }, `Reset ${sandbox_id}`).then(() => forgetFiles(sandbox_id)),
  });
}

/** Unapplied work goes only after a tick for that sandbox, which no repeated click can give. @param {string[]} ids */
export function askToDelete(ids) {
  const withWork = new Set(ids.filter((id) => state.work.has(id))), discarded = new Set(), left = new Set(ids);
  const title = ids.length === 1 ? ids[0] : plural(ids.length, 'sandbox', 'sandboxes');
  const destroy = async (/** @type {string} */ id) => {
    try {
      await call('sandbox_destroy', { sandbox_id: id, discard: discarded.has(id) });
      left.delete(id);
    } catch (error) {
      if (!/unapplied changes/.test(`${error}`)) throw error;
      withWork.add(id);
    }
  };
  ask({
    title: `Delete ${title}?`, verb: 'Delete', danger: true,
    body: () => [
      ids.length > 1 && h('p.mono', {}, [...left].join(', ')),
      h('p', {}, 'The processes end, and the files and checkpoints are deleted for good.'),
      ...[...withWork].filter((id) => left.has(id)).map((id) => checkbox(
        `Discard the unapplied work in ${id}${state.work.has(id) ? `: ${visible(state.work.get(id) ?? '')}` : ''}`,
        discarded.has(id), (on) => (on ? discarded.add(id) : discarded.delete(id)), id)),
    ],
    ready: () => [...withWork].every((id) => discarded.has(id) || !left.has(id)),
    run: async () => {
      try {
        for (const id of left) await destroy(id);
      } finally {
        if (ids.includes(state.selected) && !left.has(state.selected)) go('');
        await Promise.all([refresh(), left.size && refreshWork()]);
      }
      if ([...left].some(findBox)) throw new Error('there is work that your project lacks. Take it under Changes, or tick the box to discard it');
      state.ticked = null;
      toast(`Deleted ${title}`);
    },
  });
}
