// A sandbox's folders, with downloads and uploads.
import { start } from './actions.js';
import { ask, toast } from './dialog.js';
import { focusOn, h, redraw } from './dom.js';
import { explain, formatBytes, plural, visible } from './format.js';
import { icon } from './icons.js';
import { act } from './state.js';
import { download, droppedFiles, upload } from './transfers.js';
import { ToolError } from './transport.js';
import { Viewer } from './viewer.js';
import { STEPPER, button, emptyState, loading, problem, rove } from './widgets.js';

/**
 * @typedef {{ name: string, size: number, link: boolean }} Listed
 * @typedef {{ folders: Listed[], files: Listed[], total: number }} Listing
 */

export class FilesPane {
  #path = '/workspace';
  /** @type {Listing | null} */
  #listing = null;
  /** For a file. @type {Viewer | null} */
  #viewer = null;
  #error = '';
  /** What a transfer is doing. */
  #busy = '';
  #serial = 0;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** @param {import('./state.js').Box} box */
  opened(box) {
    if (box.status === 'running') this.#load();
  }

  forget() {
    this.#viewer?.forget();
  }

  /** @param {Listing | null} [sofar] To go on from. */
  async #load(sofar) {
    const serial = ++this.#serial, { folders = [], files = [] } = sofar ?? {};
    this.#error = '';
    if (this.#viewer) return this.#viewer.load();
    try {
      const page = await act('list', this.id, { path: `${this.#path}/`, folders: folders.length, files: files.length });
      if (serial === this.#serial) this.#listing = { folders: [...folders, ...page.folders], files: [...files, ...page.files], total: page.total };
    } catch (error) {
      if (serial === this.#serial) this.#error = explain(error);
    }
    return redraw();
  }

  /** @param {string} path @param {boolean} isFolder */
  #go(path, isFolder) {
    this.forget();
    [this.#path, this.#listing, this.#viewer] = [path, null, isFolder ? null : new Viewer(this.id, path)];
    this.#load();
    focusOn('.crumbs button:last-child');
  }

  /** @param {string} verb @param {(progress: (text: string) => void) => Promise<unknown>} work */
  async #transfer(verb, work) {
    if (this.#busy) return toast('Wait for the other transfer to end');
    [this.#busy, this.#error] = [`${verb}\u2026`, ''];
    await work((text) => (this.#busy = `${verb} ${text}`)).catch((error) => (this.#error = explain(error)));
    this.#busy = '';
    return redraw();
  }

  /** @param {string} folder @param {[string, File][]} files */
  #send(folder, files) {
    this.#transfer('Uploading', async (progress) => {
      for (const [name, file] of files) {
        progress(visible(name));
        await upload(this.id, `${folder}/${name.replaceAll('\\x', '\\x5cx')}`, file, (text) => progress(`${visible(name)}: ${text}`));
      }
      toast(`Uploaded ${plural(files.length, 'file')}`);
      await this.#load();
    });
  }

  /** Nothing is replaced without a question. @param {[string, File][]} files */
  async #upload(files) {
    const folder = this.#path, there = /** @type {string[]} */ ([]);
    for (const name of new Set(files.map(([path]) => path.split('/')[0]))) {
      const absent = await act('read', this.id, { path: `${folder}/${name}` }).catch((error) => error instanceof ToolError && error.code === 'not_found');
      if (absent !== true) there.push(name);
    }
    if (!there.length) return this.#send(folder, files);
    return ask({
      title: `Replace ${there.length === 1 ? visible(there[0]) : plural(there.length, 'item')}?`, verb: 'Replace', danger: true,
      body: () => h('p', {}, `The folder already has ${visible(there.slice(0, 10).join(', '))}. Files of the same name are overwritten.`),
      run: async () => this.#send(folder, files),
    });
  }

  #pickFiles() {
    const input = Object.assign(document.createElement('input'), { type: 'file', multiple: true });
    input.onchange = () => this.#upload([...input.files ?? []].map((file) => [file.name, file]));
    input.click();
  }

  /** @param {DragEvent} event */
  #onDrop(event) {
    event.preventDefault();
    if (event.dataTransfer) droppedFiles(event.dataTransfer).then((files) => this.#upload(files)).catch((error) => toast(explain(error)));
  }

  #crumbs() {
    const names = this.#path.split('/');
    return h('nav.crumbs', { 'aria-label': 'Path' }, names.map((name, index) => h('button', {
      key: index, onclick: () => this.#go(names.slice(0, index + 1).join('/'), index < names.length - 1 || !this.#viewer),
    }, visible(name) || '/')));
  }

  /** @param {Listing} listing */
  #listingView(listing) {
    const { folders, files, total } = listing, shown = folders.length + files.length;
    const onkeydown = (/** @type {KeyboardEvent} */ event) => rove(event, '.row', ['ArrowUp', 'ArrowDown'], false);
    const row = (/** @type {Listed} */ { name, size, link }, /** @type {number} */ at) => h('li', { key: name },
      h('button.row', { class: at < folders.length && 'directory', tabindex: at ? -1 : 0, onclick: () => this.#go(`${this.#path}/${name}`, at < folders.length) },
        icon(link ? 'link' : at < folders.length ? 'folder' : 'file'), h('span.name', {}, visible(name)), at >= folders.length && h('span.figure', {}, formatBytes(size))));
    return [
      h('div.dropzone', { ondragover: (/** @type {Event} */ event) => event.preventDefault(), ondrop: this.#onDrop.bind(this) },
        total ? h('ul.rows', { 'aria-label': 'Files', onkeydown }, [...folders, ...files].map(row)) : emptyState('folder', 'Empty folder', 'Drop files here to upload them.')),
      shown < total && h('div.toolbar.under', {}, h('span.grow.muted', {}, `${shown} of ${total} entries`), button('Show more', () => this.#load(listing), { look: STEPPER })),
    ];
  }

  /** @param {import('./state.js').Box} box */
  view(box) {
    if (box.status !== 'running') {
      return emptyState('folder', 'This sandbox is stopped', 'Its files are kept. Start it to look through them.',
        button('Start and browse', () => start(box), { icon: 'play' }));
    }
    const save = () => this.#transfer('Downloading', (progress) => download(this.id, this.#path, !this.#viewer, progress));
    return [
      h('div.toolbar', {}, this.#crumbs(),
        !this.#viewer && button('Upload', () => this.#pickFiles(), { icon: 'upload', look: 'small quiet compact' }),
        this.#path && button('Download', save, { icon: 'download', look: 'small quiet compact' }),
        button('Refresh', () => this.#load(), { icon: 'restart', look: 'small quiet compact' })),
      problem(this.#error),
      ...(this.#viewer?.view(button('Download it', save, { icon: 'download' })) ?? (this.#listing ? this.#listingView(this.#listing) : [!this.#error && loading()])).flat(),
      this.#busy ? h('p.footnote', { role: 'status' }, this.#busy) : null,
    ];
  }
}
