// A shell in the sandbox, shown by xterm.js. The shell is a job, so it outlasts the page.
import { FitAddon } from '@xterm/addon-fit';
import { Terminal } from '@xterm/xterm';
import { fromBase64, toBase64 } from './bytes.js';
import { drawNow, h, redraw, sleep } from './dom.js';
import { explain } from './format.js';
import { act, isShown, isWatched } from './state.js';
import { ToolError } from './transport.js';
import { button, emptyState, loading, problem } from './widgets.js';

const REPLAY_BYTES = 512 * 1024;
const INPUT_BLOCK = 64 * 1024;
const RETRY_MS = 1000;
const THEME = {
  background: '#131419', foreground: '#dcdde4', red: '#ff9c9c', green: '#5fd394', yellow: '#f0c674', blue: '#82aaff', magenta: '#d7a1f9', cyan: '#6fd6e0',
};

/** The sandboxes whose terminal is to open by itself. @type {Set<string>} */
export const wantsShell = new Set();

export class TerminalPane {
  #element = Object.assign(document.createElement('div'), { className: 'emulator' });
  /** @type {Terminal | null} */
  #terminal = null;
  #fit = new FitAddon();
  #job = '';
  #offset = 0;
  /** Until this offset the output is old, and its questions to the terminal have been answered. */
  #replayEnd = 0;
  /** @type {number[]} */
  #input = [];
  #resized = false;
  #looked = false;
  #starting = false;
  #reading = false;
  #writing = false;
  #error = '';

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** @param {import('./state.js').Box} box */
  async opened(box) {
    if (wantsShell.delete(this.id)) return this.#start();
    const found = !this.#job && box.status === 'running' && await act('find_terminal', this.id).catch(() => null);
    this.#looked = true;
    if (found?.job_id && !this.#job) await this.#attach(found.job_id).catch((error) => (this.#error = explain(error)));
    redraw();
    return this.#keepReading();
  }

  forget() {
    this.#job = '';
    this.#terminal?.dispose();
  }

  /** It can be measured only once it is on the page. */
  #makeTerminal() {
    const fontFamily = getComputedStyle(document.body).getPropertyValue('--mono');
    const terminal = this.#terminal = new Terminal({ fontFamily, fontSize: 13, scrollback: 5000, theme: THEME, linkHandler: { activate() {} } });
    drawNow();
    terminal.loadAddon(this.#fit);
    terminal.open(this.#element);
    terminal.onData((text) => this.#send(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.#send(Uint8Array.from(text, (character) => character.charCodeAt(0))));
    terminal.onResize(() => this.#sendSize());
    terminal.attachCustomKeyEventHandler((event) => this.#takesKey(event));
    new ResizeObserver(() => this.#element.clientWidth && this.#fit.fit()).observe(this.#element);
    this.#fit.fit();
    return terminal;
  }

  /** Ctrl-V, and Ctrl-C over a selection, are left to the browser. @param {KeyboardEvent} event */
  #takesKey({ key, ctrlKey, shiftKey }) {
    if (key !== 'Escape' || !shiftKey) return !(ctrlKey && (key === 'v' || (key === 'c' && this.#terminal?.hasSelection())));
    /** @type {HTMLElement | null} */ (document.querySelector('[role=tab][aria-selected=true]'))?.focus();
    return false;
  }

  /** @param {string} job_id */
  async #attach(job_id) {
    const { total } = await act('read_terminal', this.id, { job_id, offset: Number.MAX_SAFE_INTEGER });
    (this.#terminal ?? this.#makeTerminal()).reset();
    [this.#job, this.#offset] = [job_id, Math.max(0, total - REPLAY_BYTES)];
    if (!this.#starting) [this.#replayEnd, this.#input] = [total, []];
    this.#sendSize();
  }

  /** What is typed meanwhile waits for the new shell. */
  async #start() {
    [this.#starting, this.#error, this.#replayEnd, this.#input] = [true, '', 0, []];
    const terminal = this.#terminal ?? this.#makeTerminal();
    terminal.reset();
    terminal.focus();
    try {
      const { job_id } = await act('open_terminal', this.id, { rows: terminal.rows, columns: terminal.cols });
      await this.#attach(job_id);
      terminal.focus();
    } catch (error) {
      this.#error = explain(error);
    }
    this.#starting = false;
    return this.#keepReading();
  }

  async #keepReading() {
    if (this.#reading) return;
    this.#reading = true;
    while (this.#job && isShown(this.id, 'Terminal')) await (isWatched() ? this.#read() : sleep(RETRY_MS));
    this.#reading = false;
    redraw();
  }

  async #read() {
    const job_id = this.#job;
    try {
      const { data, next_offset, total, ended } = await act('read_terminal', this.id, { job_id, offset: this.#offset, wait: true });
      if (job_id !== this.#job) return;
      await new Promise((resolve) => this.#terminal?.write(fromBase64(data), () => resolve(null)));
      [this.#offset, this.#error] = [total - next_offset > 8 * REPLAY_BYTES ? total - REPLAY_BYTES : next_offset, ''];
      if (ended && next_offset >= total) this.#job = '';
    } catch (error) {
      const passing = error instanceof ToolError && error.code === 'unavailable' && !error.message.includes('is not running');
      if (!passing && job_id === this.#job) this.#job = '';
      this.#error = passing ? 'The connection is lost. The shell goes on, and this tries again.' : '';
      await sleep(passing ? RETRY_MS : 0);
    }
  }

  #sendSize() {
    this.#resized = true;
    this.#flush();
  }

  /** @param {Uint8Array} bytes */
  #send(bytes) {
    if (this.#offset < this.#replayEnd) return;
    for (const byte of bytes) this.#input.push(byte);
    this.#flush();
  }

  /** One call at a time keeps the order. Input that may have arrived is not sent again. */
  async #flush() {
    if (this.#writing) return;
    this.#writing = true;
    while (this.#job && (this.#input.length || this.#resized)) {
      const block = this.#input.splice(0, INPUT_BLOCK), size = { rows: this.#terminal?.rows, columns: this.#terminal?.cols };
      this.#resized = false;
      try {
        await act('write_terminal', this.id, { job_id: this.#job, data: toBase64(Uint8Array.from(block)), ...size });
      } catch (error) {
        const full = error instanceof ToolError && error.code === 'limit_exceeded';
        this.#input = full ? [...block, ...this.#input] : [];
        if (full) await sleep(RETRY_MS);
        else if (block.length) this.#error = `What you typed may be lost. ${explain(error)}`;
      }
    }
    this.#writing = false;
  }

  #close() {
    act('close_terminal', this.id, { job_id: this.#job }).catch((error) => (this.#error = explain(error)));
  }

  /** @param {import('./state.js').Box} box */
  view(box) {
    const open = (/** @type {string} */ look) => button('Open a terminal', () => this.#start(), { icon: 'terminal', look });
    if (!this.#terminal) {
      const starts = box.status === 'running' ? '' : ' This starts the sandbox.';
      return this.#looked ? emptyState('terminal', 'No terminal is open', `Its shell goes on when you leave the page.${starts}`, open('solid')) : loading();
    }
    return [
      problem(this.#error),
      h('div.terminal', {}, this.#element),
      h('div.toolbar.under', {},
        !this.#job && !this.#starting && open('small'),
        h('span.grow.muted', {}, this.#job || this.#starting ? 'Shift+Esc leaves the terminal.' : 'No shell is running.'),
        this.#job && button('End the shell', () => this.#close(), { look: 'small quiet' })),
    ];
  }
}
