// The jobs that a sandbox remembers, whoever started them, and the output of one.
import { perform } from './actions.js';
import { focusOn, h } from './dom.js';
import { Follower, verdictOf } from './follow.js';
import { explain, formatAge, formatDuration, visible, visibleLines } from './format.js';
import { act } from './state.js';
import { badge, button, emptyState, loading, problem } from './widgets.js';

/** @typedef {import('./state.js').Job} Job */

/** @param {Job} job */
function commandOf({ job_id, command, command_truncated }) {
  return job_id.startsWith('terminal-') ? "The dashboard's terminal" : command + (command_truncated ? '\u2026' : '');
}

export class JobsPane {
  /** @type {{ job: Job, follower: Follower } | null} */
  #open = null;
  #error = '';

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  forget() {
    if (this.#open) this.#open.follower.abandoned = true;
  }

  /** @param {Job | null} job */
  #show(job) {
    if (this.#open) this.#open.follower.abandoned = true;
    const open = this.#open = job && { job, follower: new Follower() };
    open?.follower.follow(this.id, open.job.job_id);
    if (open?.job.command_truncated) act('job', this.id, { job_id: open.job.job_id }).then((whole) => (open.job = whole.job ?? open.job), () => {});
    focusOn('[role=tabpanel] button');
  }

  /** It is not in the list, whose rows move as jobs start and end. @param {Job} job */
  #stopButton({ job_id, status }) {
    const stop = () => {
      this.#error = '';
      perform('sandbox_stop', { sandbox_id: this.id, job_id, max_output_bytes: 16 }, 'Stopped the job')
        .catch((error) => (this.#error = explain(error)));
    };
    return status === 'running' && button('Stop', stop, { icon: 'stop', look: 'small', name: `Stop ${visible(job_id)}` });
  }

  /** @param {Job} job */
  #row(job) {
    return h('li', { key: job.job_id },
      h('button.row', { onclick: () => this.#show(job) },
        h('span.verdict', {}, badge(...verdictOf(job))),
        h('span.name.mono', {}, visible(commandOf(job).replace(/\s+/g, ' '))),
        h('span.figure', {}, formatDuration(job.duration_ms)),
        h('span.figure.optional', {}, `${formatAge(job.age_ms)} ago`)));
  }

  /** @param {import('./state.js').Box} box */
  view({ jobs, usage, status }) {
    if (this.#open) {
      const { job, follower } = this.#open;
      return [
        h('div.toolbar', {},
          button('All jobs', () => this.#show(null), { icon: 'back', look: 'small quiet' }),
          h('span.name.mono.muted', {}, visible(job.job_id)),
          this.#stopButton({ ...job, status: follower.outcome?.status ?? job.status })),
        problem(this.#error),
        h('div.terminal', {}, h('div.console', { tabindex: 0, role: 'log', 'aria-label': 'Output' },
          h('div.scroll', {}, h('div.command', {}, h('span.sigil', {}, '$ '), visibleLines(commandOf(job))), follower.view()))),
      ];
    }
    if (status === 'running' && !usage) return loading();
    if (!jobs) return emptyState('pulse', 'No jobs', 'Commands that you or an agent run appear here, until the sandbox stops.');
    const newest = [...jobs].reverse();
    const ordered = [...newest.filter((job) => job.status === 'running'), ...newest.filter((job) => job.status !== 'running')];
    return [problem(this.#error), h('ul.rows', { 'aria-label': 'Jobs' }, ordered.map((job) => this.#row(job)))];
  }
}
