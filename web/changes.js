// How a sandbox's project differs from the user's copy, as in a code review.
import { start } from './actions.js';
import { askToApply, askToSync, askToUndo, fetchCommits } from './applying.js';
import { h, redraw, render, sleep } from './dom.js';
import { explain, plural, visible } from './format.js';
import { icon } from './icons.js';
import { patchView } from './patch.js';
import { act, commandLine, isShown, isWatched, state } from './state.js';
import { STEPPER, badge, button, emptyState, loading, problem, section } from './widgets.js';

const POLL_MS = 2000;
const ROWS_STEP = 500;
/** @type {Record<string, string>} */
const CHANGE_TONES = { added: 'good', deleted: 'bad', modified: 'warn', renamed: 'accent' };
/** @type {Record<string, string>} */
const OMISSIONS = {
  ignored: '.gitignore covers it', newly_ignored: "the sandbox's own .gitignore covers it", hidden: 'it is hidden from the sandbox, or holds secrets',
  special: 'it is no regular file', oversize: 'it is too large to apply; download it under Files',
};

/**
 * @typedef {{ path: string, change: string, before: string, after: string, from?: string, conflict?: boolean, caution?: string }} Change
 * @typedef {{ changes: Change[], count: number, commits: string[], fingerprint: string,
 *   omitted: { kind: string, count: number, paths: string[] }[] }} Review
 */

/** A file that went and one that came, with the same bytes, are one row. @param {Change[]} changes */
function withRenames(changes) {
  const plain = changes.filter((one) => !one.conflict && !one.caution);
  const gone = new Map(plain.filter((one) => one.change === 'deleted').map((one) => [one.before, one]));
  /** @type {Map<Change, Change | null>} */
  const replaced = new Map();
  for (const one of plain.filter(({ change }) => change === 'added')) {
    const old = gone.get(one.after);
    if (old && gone.delete(one.after)) replaced.set(one, { ...one, change: 'renamed', from: old.path }).set(old, null);
  }
  return changes.flatMap((one) => (replaced.has(one) ? replaced.get(one) ?? [] : one));
}

export class ChangesPane {
  /** @type {Review | null} */
  #review = null;
  /** @type {Change[]} */
  #rows = [];
  #shown = ROWS_STEP;
  /** The patches that are open, by path. @type {Map<string, { after: string, element: HTMLElement }>} */
  #open = new Map();
  /** The version of each file that the person last opened. @type {Map<string, string>} */
  #read = new Map();
  #polling = false;
  #forgotten = false;
  #error = '';

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  forget() {
    this.#forgotten = true;
  }

  async opened() {
    if (this.#polling) return;
    this.#polling = true;
    while (isShown(this.id, 'Changes') && !this.#forgotten) {
      const began = performance.now();
      if (isWatched()) await this.#load();
      await sleep(Math.max(POLL_MS, 5 * (performance.now() - began)));
    }
    this.#polling = false;
  }

  #load = async () => {
    try {
      const review = await act('changes', this.id);
      [this.#review, this.#rows, this.#error] = [review, withRenames(review.changes), ''];
      for (const row of this.#rows) if (this.#open.has(row.path) && this.#open.get(row.path)?.after !== row.after) this.#showPatch(row);
    } catch (error) {
      this.#error = explain(error);
    }
    redraw();
  };

  /** Drawn once, since it can be long. @param {Change} row */
  async #showPatch({ path, after }) {
    const open = { after, element: this.#open.get(path)?.element ?? Object.assign(document.createElement('div'), { className: 'patch' }) };
    this.#open.set(path, open);
    try {
      const found = await act('patch', this.id, { path });
      open.after = found.after;
      if (!this.#read.has(path)) this.#read.set(path, found.after);
      render(open.element, patchView(found.patch, h('code', {}, visible(commandLine('diff', this.id, '--', path)))));
    } catch (error) {
      render(open.element, problem(explain(error)));
    }
  }

  /** @param {Change} row */
  #isStale = ({ path, after }) => this.#read.has(path) && this.#read.get(path) !== after;

  /** @param {Change} row */
  #rowView(row) {
    const { path, from, change, conflict, caution } = row, open = this.#open.get(path);
    const toggle = () => this.#open.delete(path) || (this.#read.delete(path), this.#showPatch(row));
    return h('li.stacked', { key: path },
      h(from ? 'div.row' : 'button.row', from ? {} : { 'aria-expanded': !!open, onclick: toggle },
        h('span.verdict', {}, badge(change, CHANGE_TONES[change])),
        h('span.name', {},
          h('span.mono', {}, from ? `${visible(from)} \u2192 ${visible(path)}` : visible(path)),
          conflict && h('span.detail.warn', {}, 'You changed this file too, and the two edits cannot be merged.'),
          caution && h('span.detail.warn', {}, `Held back unless you name it: it is ${visible(caution)}.`)),
        this.#isStale(row) && badge('changed again', 'warn'), conflict && badge('conflict', 'bad'), !from && icon('forward')),
      open?.element);
  }

  /** @param {Review} review */
  #toolbar(review) {
    const { count } = review, { id } = this, operator = state.server?.operator;
    const stale = review.changes.filter(this.#isStale).map((one) => one.path);
    return h('div.toolbar.wrapping', {},
      h('span.grow', {}, plural(count, 'changed file'),
        count > 0 && !operator && ['. Take them with ', h('code', {}, visible(`${commandLine('diff', id)} && ${commandLine('apply', id)}`))]),
      operator && [
        button('Sync', () => askToSync(id, this.#load), { look: 'small', name: 'Sync from your project' }),
        button('Undo', () => askToUndo(id, this.#load), { look: 'small', name: 'Undo the last apply' }),
        button('Apply', () => askToApply(id, review, stale, this.#load), { icon: 'check', look: 'small solid', busy: !count }),
      ]);
  }

  /** @param {Review} review */
  #restView({ commits, omitted }) {
    const line = (/** @type {string} */ name, /** @type {string} */ detail) =>
      h('li', {}, h('div.row', {}, h('span.name', {}, h('span.mono', {}, visible(name)), detail && h('span.detail', {}, detail))));
    return [
      commits.length > 0 && section('Commits that your repository lacks',
        h('ul.rows', {}, commits.map((name) => line(name, ''))),
        h('div.toolbar', {}, h('span.grow.muted', {}, `Fetching makes the branch cubby/${this.id}. Your files stay as they are.`),
          state.server?.operator ? button('Fetch', () => fetchCommits(this.id, this.#load), { look: 'small' }) : h('code', {}, visible(commandLine('fetch', this.id))))),
      omitted.length > 0 && section('Left out', h('ul.rows', {}, omitted.flatMap(({ kind, count, paths }) => [
        ...paths.map((path) => line(path, OMISSIONS[kind])), ...(count > paths.length ? [line(`and ${count - paths.length} more`, OMISSIONS[kind])] : [])]))),
    ];
  }

  /** @param {import('./state.js').Box} box */
  view(box) {
    const review = this.#review, more = this.#rows.length - this.#shown;
    if (!review || this.#error) return problem(this.#error, box.status !== 'running' && button('Start it', () => start(box), { look: 'small' })) ?? loading();
    const same = !review.count && !review.commits.length && !review.omitted.length;
    return [
      this.#toolbar(review),
      same ? emptyState('diff', 'No changes', `It has nothing that ${visible(box.project ?? '')} lacks.`) : h('div.scrolling', {},
        h('ul.rows', { 'aria-label': 'Changes' }, this.#rows.slice(0, this.#shown).map((row) => this.#rowView(row))),
        more > 0 && h('div.toolbar', {}, h('span.grow.muted', {}, `${more} more`), button('Show more', () => (this.#shown += ROWS_STEP), { look: STEPPER })),
        review.count > review.changes.length && h('p.footnote', {}, 'The list ends here. For all of it, run ', h('code', {}, visible(commandLine('diff', this.id)))),
        this.#restView(review)),
    ];
  }
}
