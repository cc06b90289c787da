// A sandbox's folders, and the start of any file.
import { start } from './actions.js';
import { focusOn, h } from './dom.js';
import { explain, formatBytes, visible, visibleLines } from './format.js';
import { icon } from './icons.js';
import { call } from './state.js';
import { WORKSPACE } from './terminal.js';
import { button, emptyState, imageSource, loading, problem, rove } from './widgets.js';

const PREVIEW_BYTES = 128 * 1024;
/** @type {Record<string, import('./icons.js').IconName>} */
const FILE_ICONS = { directory: 'folder', symlink: 'link' };

/**
 * @typedef {{ path: string, type: string, size: number }} Listed
 * @typedef {{ files?: Listed[], content?: string, encoding?: string, size?: number, truncated: boolean,
 *   images: import('./transport.js').Block[] }} Found
 */

/** @param {Found} file */
function previewView({ content, encoding, size = 0, truncated, images }) {
  if (images.length) return h('div.picture', {}, h('img', { src: imageSource(images[0]), alt: 'The picture in this file' }));
  if (encoding !== 'utf-8') return emptyState('file', 'No preview', `This is a binary file of ${formatBytes(size)}.`);
  if (!content) return emptyState('file', 'Empty file', 'There is nothing in it.');
  return [
    h('pre.preview', { tabindex: 0 }, visibleLines(content)),
    truncated && h('p.footnote', {}, `This is the first ${formatBytes(PREVIEW_BYTES)} of ${formatBytes(size)}.`),
  ];
}

export class FilesPane {
  #path = WORKSPACE;
  #type = 'directory';
  /** @type {Found | null} */
  #found = null;
  #error = '';
  #serial = 0;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** @param {import('./state.js').Box} box */
  opened(box) {
    if (box.status === 'running') this.#load();
  }

  async #load() {
    const serial = ++this.#serial, args = { sandbox_id: this.id, path: this.#path };
    const list = () => call('sandbox_list_files', { ...args, path: `${args.path}/`, max_depth: 1, max_entries: 1000 });
    const read = () => call('sandbox_read_file', { ...args, max_bytes: PREVIEW_BYTES });
    let found = null, error = '';
    try {
      found = await (this.#type === 'directory' ? list() : this.#type === 'symlink' ? list().catch(read) : read());
    } catch (failure) {
      error = explain(failure);
    }
    if (serial === this.#serial) [this.#found, this.#error] = [found, error];
  }

  /** @param {string} path @param {string} type */
  #go(path, type) {
    [this.#path, this.#type, this.#found, this.#error] = [path, type, null, ''];
    this.#load();
    focusOn('.crumbs button:last-child');
  }

  #crumbs() {
    const names = this.#path.split('/');
    return h('nav.crumbs', { 'aria-label': 'Path' }, names.map((name, index) => h('button', {
      key: index, onclick: () => this.#go(names.slice(0, index + 1).join('/'), index === names.length - 1 ? this.#type : 'directory'),
    }, visible(name) || '/')));
  }

  /** @param {Listed[]} files */
  #listing(files) {
    if (!files.length) return emptyState('folder', 'Empty folder', 'Files that are made here appear when you refresh.');
    const ordered = [...files].sort((a, b) => Number(b.type === 'directory') - Number(a.type === 'directory'));
    const onkeydown = (/** @type {KeyboardEvent} */ event) => rove(event, '.row', ['ArrowUp', 'ArrowDown'], false);
    return [
      h('ul.rows', { 'aria-label': 'Files', onkeydown }, ordered.map(({ path, type, size }) => {
        const name = path.slice(path.lastIndexOf('/') + 1);
        return h('li', { key: name }, h('button.row', { class: type, onclick: () => this.#go(`${this.#path}/${name}`, type) },
          icon(FILE_ICONS[type] ?? 'file'), h('span.name', {}, visible(name)), type === 'file' && h('span.figure', {}, formatBytes(size))));
      })),
      this.#found?.truncated && h('p.footnote', {}, `Only ${files.length} entries are shown. The terminal can list the rest.`),
    ];
  }

  /** @param {import('./state.js').Box} box */
  view(box) {
    const found = this.#found;
    if (box.status !== 'running') {
      return emptyState('folder', 'This sandbox is stopped', 'Its files are kept. Start it to look through them.',
        button('Start and browse', () => start(box), { icon: 'play' }));
    }
    return [
      h('div.toolbar', {}, this.#crumbs(), button('Refresh', () => this.#load(), { icon: 'restart', look: 'small quiet' })),
      ...[problem(this.#error) ?? (!found ? loading() : found.files ? this.#listing(found.files) : previewView(found))].flat(),
    ];
  }
}
