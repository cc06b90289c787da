// Following a job's output as it comes.
import { h, sleep } from './dom.js';
import { explain, formatDuration, visible } from './format.js';
import { isClosed, isWatched, watch } from './state.js';
import { Transcript } from './transcript.js';
import { imageSource } from './widgets.js';

const STREAMS = /** @type {const} */ (['stdout', 'stderr']);
const BEHIND_MAX = 512 * 1024;
const TAIL_BYTES = 100 * 1024;
const PAUSE_MAX_MS = 800;

/**
 * @typedef {import('./state.js').Ending & { value?: string, notes?: string[],
 *   blocked?: { host: string, port?: number }[], images: import('./transport.js').Block[] }} Outcome
 */

/** How a job stands, as a label and its tone. @param {import('./state.js').Ending} job @returns {[string, string]} */
export function verdictOf({ status, exit_code, limit }) {
  if (status === 'running') return ['running', 'accent'];
  if (limit) return [`${limit} limit`, 'bad'];
  if (status === 'stopped') return ['stopped', 'warn'];
  return [`exit ${exit_code}`, exit_code ? 'bad' : 'good'];
}

export class Follower {
  transcript = new Transcript();
  /** @type {Outcome | null} */
  outcome = null;
  error = '';
  abandoned = false;

  /** @param {any} outcome */
  #show(outcome) {
    this.transcript.write(outcome.stdout);
    if (outcome.stderr) this.transcript.write(outcome.stderr, 'stderr');
    this.outcome = outcome;
  }

  /** Returns at the job's end, at a failure, or once abandoned. @param {string} sandbox_id @param {string} job_id */
  async follow(sandbox_id, job_id) {
    const offsets = { stdout_offset: 0, stderr_offset: 0 };
    for (let pause = 0; !this.abandoned && !isClosed(); await sleep(pause)) {
      pause = Math.min(pause + 50, PAUSE_MAX_MS);
      if (!isWatched()) continue;
      let page;
      try {
        page = await watch({ sandbox_id, job_id, ...offsets });
      } catch (error) {
        this.error = explain(error);
        return;
      }
      this.#show(page);
      if (page.stdout || page.stderr) pause = 0;
      else if (page.status !== 'running') return;
      const behind = STREAMS.map((name) => this.#advance(offsets, name, page));
      if (page.status !== 'running' && !behind.includes(true)) return;
    }
  }

  /** True if the stream has more. @param {Record<string, number>} offsets @param {string} name @param {any} page */
  #advance(offsets, name, page) {
    const next = page[`next_${name}_offset`], total = page[`${name}_bytes`];
    if (total - next > BEHIND_MAX) this.transcript.skip();
    offsets[`${name}_offset`] = total - next > BEHIND_MAX ? total - TAIL_BYTES : next;
    return next < total;
  }

  view() {
    const { outcome } = this;
    const [verdict, tone] = outcome && outcome.status !== 'running' ? verdictOf(outcome) : [];
    const refused = new Set(outcome?.blocked?.map(({ host, port }) => visible(port ? `${host}:${port}` : host)));
    return [
      this.transcript.element,
      outcome?.value ? h('div.remark', {}, `\u2192 ${visible(outcome.value)}`) : null,
      ...(outcome?.images ?? []).map((image) => h('img.plot', { src: imageSource(image), alt: 'A plot' })),
      refused.size ? h('div.remark.warn', {}, `Refused by the network policy: ${[...refused].join(', ')}`) : null,
      this.error ? h('div.remark.bad', { role: 'alert' }, this.error) : null,
      outcome && verdict ? h('div.ending', {}, h('span', { class: tone }, verdict), ` \u00b7 ${formatDuration(outcome.duration_ms)}`) : null,
    ];
  }
}
