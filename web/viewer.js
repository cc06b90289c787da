// One file: a picture, a table, or text in pages. Nothing in a file is ever run.
import { encodingOf, parseTable, toBase64 } from './bytes.js';
import { h, redraw, sleep } from './dom.js';
import { explain, formatBytes, visible, visibleLines } from './format.js';
import { isShown, isWatched } from './state.js';
import { readPiece, readWhole } from './transfers.js';
import { STEPPER, button, checkbox, emptyState, loading, problem, select } from './widgets.js';

const PAGE_BYTES = 128 * 1024;
const PICTURE_BYTES_MAX = 32 * 1024 * 1024;
const TABLE = { rows: 1000, columns: 50 };
const FOLLOW_MS = 1000;
const ENCODINGS = ['utf-8', 'windows-1252', 'utf-16le', 'utf-16be', 'windows-1250', 'windows-1251', 'shift_jis', 'gb18030', 'big5', 'euc-kr'];
/** As an image, an SVG can neither run scripts nor load anything. @type {Record<string, string>} */
const PICTURES = { png: 'png', jpg: 'jpeg', jpeg: 'jpeg', gif: 'gif', webp: 'webp', avif: 'avif', bmp: 'bmp', ico: 'x-icon', svg: 'svg+xml' };

export class Viewer {
  #picture = '';
  #encoding = '';
  #bytes = new Uint8Array();
  /** What is shown of those. Made once for each page, since it can be long. @type {import('./dom.js').Content} */
  #content = null;
  #offset = 0;
  #size = -1;
  #asTable = false;
  #follows = false;
  #error = '';

  /** @param {string} id @param {string} path */
  constructor(id, path) {
    this.id = id;
    this.path = path;
    this.suffix = path.slice(path.lastIndexOf('.') + 1).toLowerCase();
    this.#asTable = this.#isTable();
  }

  #isTable() {
    return ['csv', 'tsv'].includes(this.suffix);
  }

  forget() {
    this.#follows = false;
  }

  async load(offset = this.#offset) {
    try {
      const { bytes, size } = await readPiece(this.id, this.path, offset, PAGE_BYTES);
      if (Object.hasOwn(PICTURES, this.suffix) && size && size <= PICTURE_BYTES_MAX) {
        const whole = await new Blob(await readWhole(this.id, this.path, PICTURE_BYTES_MAX)).arrayBuffer();
        this.#picture = `data:image/${PICTURES[this.suffix]};base64,${toBase64(new Uint8Array(whole))}`;
      }
      if (!offset && this.#size <= 0) this.#encoding = this.suffix === 'pdf' ? '' : encodingOf(bytes);
      [this.#bytes, this.#offset, this.#size, this.#error] = [bytes, offset, size, ''];
      this.#decode();
    } catch (error) {
      [this.#error, this.#follows] = [explain(error), false];
    }
    redraw();
  }

  #decode() {
    if (!this.#encoding) return;
    // A page can begin inside a character.
    const from = this.#offset && this.#encoding === 'utf-8' ? Math.max(0, this.#bytes.findIndex((byte) => byte >> 6 !== 2)) : 0;
    const more = this.#offset + this.#bytes.length < this.#size;
    const text = new TextDecoder(this.#encoding).decode(this.#bytes.subarray(from), { stream: more });
    const rows = this.#asTable && !this.#offset ? parseTable(text).slice(0, more ? -1 : undefined) : null;
    const cells = (/** @type {string} */ tag, /** @type {string[]} */ row) => h('tr', {}, row.slice(0, TABLE.columns).map((cell) => h(tag, {}, visible(cell))));
    const cut = rows && (more || rows.length > TABLE.rows || rows.some((row) => row.length > TABLE.columns));
    this.#content = rows
      ? h('div.preview.sheet', { tabindex: 0 }, h('table', {}, h('tbody', {}, rows.slice(0, TABLE.rows).map((row, at) => cells(at ? 'td' : 'th', row)))),
        cut && h('p.footnote', {}, 'The table shows only the first rows and columns. The text has them all.'))
      : h('pre.preview', { tabindex: 0 }, visibleLines(text));
  }

  /** @param {number} offset */
  async #turn(offset) {
    [this.#follows, this.#asTable] = [false, false];
    await this.load(offset);
    document.querySelector('.preview')?.scrollTo(0, 0);
  }

  /** Even, for UTF-16. */
  #lastOffset() {
    return 2 * Math.ceil(Math.max(0, this.#size - PAGE_BYTES) / 2);
  }

  async #showEnd() {
    this.#asTable = false;
    for (let tries = 0; tries < 2 && (!tries || this.#offset !== this.#lastOffset()); tries++) await this.load(this.#lastOffset());
    document.querySelector('.preview')?.scrollTo(0, Number.MAX_SAFE_INTEGER);
  }

  async #follow() {
    while (this.#follows && isShown(this.id, 'Files')) {
      if (isWatched()) await this.#showEnd();
      await sleep(FOLLOW_MS);
    }
    this.#follows = false;
  }

  #controls() {
    const change = (/** @type {() => unknown} */ set) => {
      set();
      this.#decode();
    };
    const onchange = (/** @type {Event} */ event) => change(() => (this.#encoding = /** @type {HTMLSelectElement} */ (event.target).value));
    const end = this.#offset + this.#bytes.length;
    return h('div.toolbar.under', {},
      this.#size > PAGE_BYTES && [
        button('Start', () => this.#turn(0), { look: STEPPER, name: 'Start of the file' }),
        button('Earlier', () => this.#turn(Math.max(0, this.#offset - PAGE_BYTES + 4)), { look: STEPPER }),
        button('Later', () => this.#turn(Math.min(this.#offset + PAGE_BYTES - 4, this.#lastOffset())), { look: STEPPER }),
        button('End', () => this.#showEnd(), { look: STEPPER, name: 'End of the file' }),
      ],
      h('span.grow.muted', {}, (this.#size > PAGE_BYTES ? `${formatBytes(this.#offset)} to ${formatBytes(end)} of ` : '') + formatBytes(this.#size)),
      this.#isTable() && !this.#offset && checkbox('Table', this.#asTable, (on) => change(() => (this.#asTable = on)), 'table'),
      checkbox('Follow', this.#follows, (on) => (this.#follows = on) && this.#follow(), 'follow'),
      select({ value: this.#encoding, 'aria-label': 'Encoding', onchange }, ENCODINGS.map((name) => [name, name])));
  }

  /** @param {import('./dom.js').Content} download @returns {import('./dom.js').Content[]} */
  view(download) {
    if (this.#error || this.#size < 0) return [problem(this.#error) ?? loading()];
    if (this.#picture) return [h('div.picture', {}, h('img', { src: this.#picture, alt: 'The picture in this file' }))];
    if (!this.#encoding) return [emptyState('file', 'No preview', `This is a binary file of ${formatBytes(this.#size)}.`, download)];
    return [this.#size ? this.#content : emptyState('file', 'Empty file', 'There is nothing in it.'), this.#controls()];
  }
}
