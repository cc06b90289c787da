// What a person does with a sandbox's work. An app can do none of it, since a model may reach its tools.
import { ask, complain, toast } from './dialog.js';
import { h } from './dom.js';
import { plural, visible } from './format.js';
import { act, findBox, refreshWork } from './state.js';
import { bound, checkbox, field, select } from './widgets.js';

/** @typedef {() => Promise<unknown>} Reload */

/** @param {Reload} reload @param {string} text */
async function conclude(reload, text) {
  await Promise.all([reload(), refreshWork()]);
  toast(text);
}

/** @param {{ path: string, change: string }[]} changes */
function filesView(changes) {
  return h('pre.summary', { tabindex: 0 }, changes.map(({ path, change }) => `${change.padEnd(9)}${visible(path)}`).join('\n'));
}

/**
 * It applies `review`, and fails if the sandbox has moved on since.
 * @param {string} id @param {import('./changes.js').Review} review
 * @param {string[]} stale The files that changed after the person opened them. @param {Reload} reload
 */
export function askToApply(id, { changes, fingerprint }, stale, reload) {
  const form = { conflicts: 'refuse' }, named = new Set();
  const taken = () => changes.filter(({ caution, path }) => !caution || named.has(path));
  const conflicts = () => taken().filter((one) => one.conflict).length;
  ask({
    title: `Apply to ${visible(findBox(id)?.project ?? '')}?`, verb: 'Apply',
    body: () => [
      filesView(taken()),
      stale.length > 0 && h('p.warn', {}, `Changed again after you opened it: ${visible(stale.join(', '))}`),
      ...changes.filter((one) => one.caution).map(({ path, caution = '' }) =>
        checkbox(`Also ${visible(path)}, which is ${visible(caution)}`, named.has(path), (on) => (on ? named.add(path) : named.delete(path)), path)),
      conflicts() > 0 && field(`For ${plural(conflicts(), 'file')} that you changed too`,
        select(bound(form, 'conflicts'), [['refuse', 'Choose a side'], ['host', 'Keep my version'], ['sandbox', "Take the sandbox's side"]])),
    ],
    ready: () => taken().length > 0 && (!conflicts() || form.conflicts !== 'refuse'),
    run: async () => {
      const { files } = await act('apply', id, { fingerprint, named: [...named], ...form });
      await conclude(reload, `Applied ${plural(files, 'file')}`);
    },
  });
}

/** @param {string} id @param {Reload} reload */
export function askToUndo(id, reload) {
  act('undo', id).then(({ changes, files, fingerprint }) => ask({
    title: 'Undo the last apply?', verb: 'Undo', danger: true,
    body: () => [h('p', {}, `This changes ${plural(files, 'file')} of yours back, and keeps your later edits.`), filesView(changes)],
    run: () => act('undo', id, { fingerprint }).then(() => conclude(reload, 'The last apply is undone')),
  }), complain);
}

/** @param {string} id @param {Reload} reload */
export function askToSync(id, reload) {
  let markers = false;
  ask({
    title: `Bring your changes into ${id}?`, verb: 'Sync',
    body: () => [
      h('p', {}, 'Your later edits and commits are merged into the sandbox. Your own files stay as they are.'),
      checkbox('Write conflict markers, to settle conflicts in the sandbox', markers, (on) => (markers = on)),
    ],
    run: async () => {
      const { files, conflicts, needs_restart } = await act('sync', id, { markers });
      await conclude(reload, `Synced ${plural(files, 'file')}${conflicts ? `, with ${plural(conflicts, 'conflict')}` : ''}.${needs_restart ? ' Restart it to see a new ignored folder.' : ''}`);
    },
  });
}

/** @param {string} id @param {Reload} reload */
export function fetchCommits(id, reload) {
  act('fetch', id).then(({ refs }) => conclude(reload, `Fetched ${visible(refs.join(', ')) || 'nothing'}`), complain);
}
