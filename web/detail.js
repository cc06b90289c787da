// One sandbox: its heading, its figures and its tabs.
import { NETWORK_NAMES, askToDelete, askToReset, askToRestart, reachOf, start } from './actions.js';
import { go } from './address.js';
import { ChangesPane } from './changes.js';
import { CheckpointsPane } from './checkpoints.js';
import { focusOn, h } from './dom.js';
import { FilesPane } from './files.js';
import { formatAge, formatBytes, plural, visible } from './format.js';
import { icon } from './icons.js';
import { JobsPane } from './jobs.js';
import { NetworkPane } from './network.js';
import { ScreenPane } from './screen.js';
import { SAMPLES_MAX, memoryOf, offers, state } from './state.js';
import { TerminalPane } from './terminal.js';
import { badge, button, emptyState, rove } from './widgets.js';

/**
 * @typedef {import('./state.js').Box} Box
 * @typedef {object} Tab
 * @property {string} name
 * @property {import('./icons.js').IconName} picture
 * @property {new (id: string) => import('./state.js').Pane} Pane
 * @property {(box: Box) => unknown} shown
 * @property {(box: Box) => number | undefined} [count]
 */

/** @type {Tab[]} */
const TABS = [
  { name: 'Terminal', picture: 'terminal', Pane: TerminalPane, shown: () => true },
  { name: 'Jobs', picture: 'pulse', Pane: JobsPane, shown: () => offers('sandbox_watch'), count: (box) => box.usage?.jobs_running },
  { name: 'Files', picture: 'folder', Pane: FilesPane, shown: () => offers('sandbox_list_files') },
  { name: 'Changes', picture: 'diff', Pane: ChangesPane, shown: (box) => box.project },
  { name: 'Checkpoints', picture: 'flag', Pane: CheckpointsPane, shown: (box) => box.checkpoints, count: (box) => box.checkpoints?.length },
  { name: 'Network', picture: 'globe', Pane: NetworkPane, shown: (box) => box.network, count: (box) => box.awaiting?.length },
  { name: 'Screen', picture: 'screen', Pane: ScreenPane, shown: (box) => box.screen },
];

/** The pane that was last told that it is on show, and its sandbox's status then. */
const lastOpened = { pane: {}, status: '' };

/** @param {Box} box */
export function cpuText({ sandbox_id, usage }) {
  const percent = memoryOf(sandbox_id).cpu.at(-1);
  return usage && percent !== undefined ? `${Math.round(percent)}%` : '\u2013';
}

/** @param {number[]} samples @param {number} floor The top of the scale is never below this. */
function sparkline(samples, floor) {
  if (samples.length < 2) return null;
  const top = Math.max(floor, ...samples) * 1.1, left = SAMPLES_MAX - samples.length;
  const line = samples.map((value, index) => `${left + index} ${(19 - (19 * value) / top).toFixed(2)}`).join('L');
  return h('svg.spark', { viewBox: `0 0 ${SAMPLES_MAX - 1} 20`, preserveAspectRatio: 'none', 'aria-hidden': true },
    h('path.area', { d: `M${left} 20L${line}V20z` }), h('path.line', { d: `M${line}` }));
}

/** @param {string} label @param {string} value @param {string} note @param {import('./dom.js').Content} [chart] */
function figureView(label, value, note, chart) {
  return h('div.stat', { role: 'group', 'aria-label': label },
    h('span.label', {}, label), h('strong', {}, value), h('span.note', { title: note }, note), chart);
}

/** @param {Box} box */
function figuresView(box) {
  const { usage, memory_limit_bytes: limit, cpu_limit_millis: millis } = box, samples = memoryOf(box.sandbox_id);
  const processes = usage ? plural(usage.processes, 'process', 'processes') : box.status === 'running' ? 'no answer yet' : 'stopped';
  const lifetime = box.kept_until ? `kept until ${box.kept_until.slice(0, 10)}` : box.temporary ? 'temporary' : 'persistent';
  return h('div.stats', {},
    limit ? [
      figureView('Memory', usage ? formatBytes(usage.memory_bytes) : '\u2013', `of ${formatBytes(limit)}`, sparkline(samples.bytes, limit / 16)),
      figureView('CPU', cpuText(box), processes + (millis ? `, ${plural(millis / 1000, 'core')}` : ''), sparkline(samples.cpu, 100)),
    ] : null,
    box.network && figureView('Network', NETWORK_NAMES[box.network], `reaches ${reachOf(box.network, box.allow_hosts ?? [])}`),
    figureView('Age', formatAge(box.age_seconds * 1000), lifetime));
}

/** @param {Box} box */
function headingView(box) {
  const running = box.status === 'running';
  const facts = [box.backend, box.image && `image ${box.image}`, box.project && `project ${box.project.split('/').at(-1)}`,
    box.owner && `owner ${box.owner}`];
  const leave = () => {
    state.page = 'list';
    focusOn('.sandbox[aria-current=true]');
  };
  return h('header.heading', {},
    button('All sandboxes', leave, { icon: 'back', look: 'quiet bare narrow-only' }),
    h('div.title', {},
      h('div.headline', {}, h('h2', {}, visible(box.sandbox_id)), badge(box.status, running ? 'good' : '')),
      h('p.muted', { title: box.project && visible(box.project) }, visible(facts.filter(Boolean).join(' \u00b7 ')))),
    h('div.actions', {},
      !box.problem && [
        running
          ? button('Restart', () => askToRestart(box), { icon: 'restart', look: 'compact' })
          : button('Start', () => start(box), { icon: 'play', look: 'compact' }),
        button('Reset', () => askToReset(box), { icon: 'erase', look: 'compact' }),
      ],
      button('Delete', () => askToDelete([box.sandbox_id]), { icon: 'trash', look: 'compact danger' })));
}

/** @param {Box} box @param {Tab} tab */
function paneOf(box, tab) {
  const { panes } = memoryOf(box.sandbox_id);
  const pane = panes.get(tab.name) ?? new tab.Pane(box.sandbox_id);
  panes.set(tab.name, pane);
  if (lastOpened.pane !== pane || lastOpened.status !== box.status) queueMicrotask(() => pane.opened?.(box));
  Object.assign(lastOpened, { pane, status: box.status });
  return pane;
}

/** @param {Box} box */
function tabsView(box) {
  const tabs = TABS.filter((tab) => tab.shown(box)), current = tabs.find((tab) => tab.name === state.tab) ?? tabs[0];
  state.tab = current.name;
  const onkeydown = (/** @type {KeyboardEvent} */ event) => rove(event, '[role=tab]', ['ArrowLeft', 'ArrowRight'], true);
  return h('div.workbench', {},
    h('div.tabs', { role: 'tablist', onkeydown }, tabs.map((tab) => h('button', {
      key: tab.name, role: 'tab', 'aria-label': tab.name, title: tab.name, 'aria-selected': tab === current,
      tabindex: tab === current ? 0 : -1, onclick: () => go(box.sandbox_id, tab.name),
    }, icon(tab.picture), h('span.label', {}, tab.name), !!tab.count?.(box) && h('span.count', {}, `${tab.count(box)}`)))),
    h('div.pane', { key: current.name, role: 'tabpanel', 'aria-label': current.name }, paneOf(box, current).view(box)));
}

/** @param {Box} box */
export function detailView(box) {
  return h('main', { key: box.sandbox_id }, headingView(box),
    box.problem ? emptyState('alert', 'This sandbox cannot be used here', visible(box.problem)) : [figuresView(box), tabsView(box)]);
}

/** @param {string} id */
export function goneView(id) {
  return h('main', { key: 'gone' }, emptyState('box', `${visible(id)} is gone`, 'It was deleted, or it was temporary and has ended.',
    button('Show the others', () => go(''))));
}
