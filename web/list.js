// The list of sandboxes. It is one tab stop.
import { NETWORK_NAMES, askToDelete } from './actions.js';
import { go } from './address.js';
import { cpuText } from './detail.js';
import { focusOn, h } from './dom.js';
import { formatAge, formatBytes, visible } from './format.js';
import { icon } from './icons.js';
import { state } from './state.js';
import { badge, bound, button, rove } from './widgets.js';

const FILTER_FROM = 8;

/** @param {import('./state.js').Box} box @param {boolean} isStop */
function sandboxView(box, isStop) {
  const { sandbox_id: id, usage, status } = box, { ticked } = state;
  const onclick = (/** @type {Event} */ event) => {
    const row = /** @type {HTMLElement} */ (event.currentTarget);
    if (ticked) return ticked.delete(id) || ticked.add(id);
    go(id);
    // At a narrow width the list has just given way to the sandbox.
    return queueMicrotask(() => queueMicrotask(() => row.offsetParent || focusOn('.heading button')));
  };
  const facts = [status, NETWORK_NAMES[box.network ?? ''], box.age_seconds >= 0 && formatAge(box.age_seconds * 1000)];
  const marks = [!!usage?.jobs_running && badge('busy', 'accent'), box.temporary && badge('temporary'), state.work.has(id) && badge('unapplied work', 'warn')];
  return h('li', { key: id }, h('button.sandbox', { 'aria-current': id === state.selected, 'aria-pressed': ticked?.has(id), tabindex: isStop ? 0 : -1, onclick },
    ticked ? h('span.tick', {}, ticked.has(id) && icon('check')) : h('span.dot', { class: box.problem ? 'bad' : status }),
    h('span.name', {}, visible(id)),
    h('span.load', {}, usage && formatBytes(usage.memory_bytes)),
    h('span.facts', {}, facts.filter(Boolean).join(' \u00b7 ')),
    h('span.load.cpu', {}, usage && `${cpuText(box)} CPU`),
    h('span.marks', {}, marks)));
}

/** @param {string[]} ids Those that the filter shows. */
function choosingView(ids) {
  const { ticked } = state, chosen = ids.filter((id) => ticked?.has(id));
  return h('div.choosing', {},
    button(ticked ? 'Cancel' : 'Select', () => (state.ticked = ticked ? null : new Set()), { look: 'small quiet', name: 'Select several' }),
    ticked && [
      button('All', () => ids.forEach((id) => ticked.add(id)), { look: 'small quiet', name: 'Select all' }),
      h('span.grow'),
      button(`Delete ${chosen.length}`, () => askToDelete(chosen), { look: 'small danger', name: 'Delete the selected', busy: !chosen.length }),
    ]);
}

/** @param {import('./state.js').Box[]} boxes */
export function listView(boxes) {
  const shown = boxes.filter((box) => box.sandbox_id.includes(state.filter.trim().toLowerCase()));
  const running = boxes.filter((box) => box.status === 'running').length;
  const stop = shown.find((box) => box.sandbox_id === state.selected) ?? shown[0];
  const onkeydown = (/** @type {KeyboardEvent} */ event) => rove(event, '.sandbox', ['ArrowUp', 'ArrowDown'], false);
  return h('nav.list', { 'aria-label': 'Sandboxes' },
    h('h2', {}, 'Sandboxes', h('span', {}, `${running} of ${boxes.length} running`)),
    (boxes.length >= FILTER_FROM || state.filter) &&
      h('input', { ...bound(state, 'filter'), type: 'search', placeholder: 'Filter', 'aria-label': 'Filter the sandboxes' }),
    h('ul', { onkeydown }, shown.map((box) => sandboxView(box, box === stop)), !shown.length && h('li.hint', {}, 'No sandbox has such a name.')),
    boxes.length > 1 && choosingView(shown.map((box) => box.sandbox_id)));
}
