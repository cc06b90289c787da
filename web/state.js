// What the page knows of the sandboxes, and the polling that keeps it current.
import { COMPUTER_TOOLS, computersAsListing, throughComputers } from './computers.js';
import { redraw, sleep } from './dom.js';
import { explain, quoted } from './format.js';
import { AppTransport, HttpTransport, ToolError, unwrap } from './transport.js';

/**
 * @typedef {{ clock_ms: number, cpu_ms: number, memory_bytes: number, processes: number, jobs_running: number }} Usage
 * @typedef {{ status: string, exit_code?: number, limit?: string, duration_ms: number }} Ending
 * @typedef {Ending & { job_id: string, command: string, command_truncated?: boolean, age_ms: number }} Job
 * @typedef {{ host: string, port: number, outcome: string, reason: string, count: number, age_ms: number }} Host
 * @typedef {object} Box An entry of sandbox_watch.
 * @property {string} sandbox_id
 * @property {string} status
 * @property {string} backend
 * @property {string} image
 * @property {boolean} temporary
 * @property {number} age_seconds
 * @property {string} [network]
 * @property {string[]} [allow_hosts]
 * @property {string[]} [checkpoints]
 * @property {string} [owner]
 * @property {string} [project]
 * @property {string} [kept_until]
 * @property {string} [problem]
 * @property {string} [screen]
 * @property {number} [memory_limit_bytes]
 * @property {number} [cpu_limit_millis]
 * @property {number} [idle_timeout_seconds]
 * @property {Usage} [usage]
 * @property {Job[]} [jobs]
 * @property {Host[]} [hosts]
 * @property {boolean} [hosts_truncated]
 * @property {{ hosts: string[], private: string[], secrets: string[], requests: string[], downloads_only: boolean }} [policy]
 * @property {string[]} [awaiting]
 * @property {{ port: number, url: string }[]} [published]
 * @typedef {{ network: string, max_network: string, image: string, images: string[], projects: string[], view: boolean, control: boolean,
 *   hosts: string[], memory_mb: number[], state_dir?: string, operator: boolean }} Server
 * @typedef {{ view(box: Box): import('./dom.js').Content, opened?(box: Box): unknown, forget?(): void }} Pane
 * @typedef {object} Memory What the page remembers of one sandbox.
 * @property {Usage} [last]
 * @property {number[]} cpu In percent of one core, oldest first.
 * @property {number[]} bytes
 * @property {Map<string, Pane>} panes
 */

export const SAMPLES_MAX = 40;
const SAMPLE_MIN_MS = 700;
const WATCH_ATTEMPTS = 4;
const WORK_POLL_MS = 6000;
const PAGE_KIND = document.documentElement.dataset.kind;
const POLL_MS = PAGE_KIND === 'computers' ? 5000 : 1500;

export const transport = PAGE_KIND === 'standalone' ? new HttpTransport() : new AppTransport();
const sendCall = PAGE_KIND === 'computers' ? throughComputers(transport.call) : transport.call;

export const state = {
  /** @type {Box[] | null} Null until the first answer. */
  boxes: null,
  /** @type {Server | null} */
  server: null,
  selected: '',
  tab: 'Terminal',
  /** At a narrow width, either the list or one sandbox is shown. */
  page: 'list',
  filter: '',
  /** @type {Set<string> | null} Those that are ticked, while several are being chosen. */
  ticked: null,
  /** @type {Map<string, string>} What each sandbox holds that its project lacks. */
  work: new Map(),
  /** Why the last poll failed. */
  trouble: '',
  locked: false,
  inView: true,
};

/** @type {Map<string, Memory>} */
const memories = new Map();
let pollsBegun = 0, pollShown = 0;

/** @param {string} tool */
export function offers(tool) {
  return PAGE_KIND !== 'computers' || tool in COMPUTER_TOOLS;
}

/** The page is drawn again once the caller has dealt with the result. @type {import('./transport.js').Caller} */
export function call(name, args) {
  redraw();
  return sendCall(name, args).finally(() => setTimeout(redraw));
}

/** One of the page's own actions. @param {string} action @param {string | undefined} sandbox_id @param {object} [args] */
export function act(action, sandbox_id, args = {}) {
  return call('sandbox_page', { action, sandbox_id, arguments: JSON.stringify(args) });
}

/** A command line of cubby's that works as it is shown. @param {string} command @param {string[]} words */
export function commandLine(command, ...words) {
  const folder = state.server?.state_dir;
  return ['cubby', command, ...(folder ? ['--state-dir', folder] : []), ...words].map(quoted).join(' ');
}

/** Whether that tab of that sandbox is the one on the page. @param {string} id @param {string} tab */
export function isShown(id, tab) {
  return state.selected === id && state.tab === tab && !!findBox(id) && !isClosed();
}

/** A look at a job or a screen, which outlasts a moment's trouble. @param {object} args */
export async function watch(args) {
  for (let attempt = 1; ; await sleep(500 * attempt++)) {
    try {
      return await call('sandbox_watch', args);
    } catch (error) {
      if (attempt === WATCH_ATTEMPTS || !(error instanceof ToolError && error.code === 'unavailable')) throw error;
    }
  }
}

/** @param {string} id */
export function findBox(id) {
  return state.boxes?.find((box) => box.sandbox_id === id);
}

/** @param {string} id @returns {Memory} */
export function memoryOf(id) {
  const memory = memories.get(id) ?? { cpu: [], bytes: [], panes: new Map() };
  memories.set(id, memory);
  return memory;
}

export function isClosed() {
  return transport instanceof AppTransport && transport.closed;
}

/** Whether anybody can see the page. Nothing is polled otherwise. */
export function isWatched() {
  return !document.hidden && state.inView && !isClosed();
}

/** @param {Box} box */
function takeSample({ sandbox_id, status, usage }) {
  const memory = memoryOf(sandbox_id), { last } = memory;
  if (status !== 'running') Object.assign(memory, { last: undefined, cpu: [], bytes: [] });
  if (!usage || (last && Math.abs(usage.clock_ms - last.clock_ms) < SAMPLE_MIN_MS)) return;
  if (last) memory.cpu.push(Math.max(0, (100 * (usage.cpu_ms - last.cpu_ms)) / Math.abs(usage.clock_ms - last.clock_ms)));
  memory.bytes.push(usage.memory_bytes);
  Object.assign(memory, { last: usage, cpu: memory.cpu.slice(-SAMPLES_MAX), bytes: memory.bytes.slice(-SAMPLES_MAX) });
}

/** @param {string} id */
function forget(id) {
  for (const pane of memoryOf(id).panes.values()) pane.forget?.();
  memories.delete(id);
}

/** @param {{ sandboxes: Box[], server?: Server }} listing */
function adopt({ sandboxes, server }) {
  for (const { sandbox_id, age_seconds } of state.boxes ?? []) {
    // One that has become younger is another sandbox with the same name.
    const successor = sandboxes.find((box) => box.sandbox_id === sandbox_id);
    if (!successor || successor.age_seconds < age_seconds - 2) forget(sandbox_id);
  }
  state.boxes = sandboxes;
  state.server = server ?? state.server;
  sandboxes.forEach(takeSample);
  state.selected ||= sandboxes[0]?.sandbox_id ?? '';
  redraw();
}

export async function refresh() {
  const serial = ++pollsBegun;
  try {
    const listing = await (offers('sandbox_watch')
      ? call('sandbox_watch', { sandbox_id: state.selected || undefined })
      : call('sandbox_list', {}));
    if (serial < pollShown) return;
    pollShown = serial;
    Object.assign(state, { trouble: '', locked: false });
    adopt(listing);
  } catch (error) {
    state.trouble = explain(error);
    state.locked = error instanceof ToolError && error.code === 'unauthorized';
  }
}

export async function refreshWork() {
  if (state.boxes?.some((box) => box.project)) {
    state.work = await act('work', undefined).then(({ work }) => new Map(Object.entries(work)), () => state.work);
  }
}

/** Looking for unapplied work reads every project, so it takes at most a tenth of the time. */
async function keepPollingWork() {
  while (!isClosed()) {
    const began = performance.now();
    if (isWatched()) await refreshWork();
    await sleep(Math.max(WORK_POLL_MS, 10 * (performance.now() - began)));
  }
}

export async function keepPolling() {
  new IntersectionObserver((entries) => (state.inView = entries.some((entry) => entry.isIntersecting))).observe(document.body);
  if (transport instanceof AppTransport) {
    transport.onresult = (result) => {
      const listing = result.isError || state.boxes ? {} : unwrap(result);
      if (listing.computers || listing.sandboxes) adopt(listing.computers ? computersAsListing(listing.computers) : listing);
    };
  }
  await refresh();
  keepPollingWork();
  while (!isClosed()) {
    await sleep(POLL_MS);
    if (isWatched()) await refresh();
  }
}
