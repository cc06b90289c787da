// Saving a sandbox's files under a name, going back to them, and forking from them.
import { askToCreate, forgetFiles, perform } from './actions.js';
import { agree, ask } from './dialog.js';
import { h } from './dom.js';
import { visible } from './format.js';
import { icon } from './icons.js';
import { bound, button, checkbox, emptyState, field } from './widgets.js';

export class CheckpointsPane {
  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** @param {string[]} existing */
  #askToSave(existing) {
    const form = { name: '' }, taken = () => existing.includes(form.name.trim());
    let replace = false;
    ask({
      title: 'Save a checkpoint', verb: 'Save',
      body: () => [
        field('Name', h('input', { ...bound(form, 'name', agree), placeholder: 'before-upgrade', maxlength: 63 })),
        taken() && checkbox('Replace the checkpoint that has this name', replace, (on) => (replace = on)),
        h('p.hint', {}, 'This saves the files, not the processes. On some backends those end.'),
      ],
      ready: () => replace || !taken(),
      run: () => perform('sandbox_checkpoint', { sandbox_id: this.id, name: form.name.trim(), replace: replace && taken() }, `Saved ${form.name}`),
    });
  }

  /** @param {string} name */
  #askToRestore(name) {
    ask({
      title: `Go back to ${name}?`, verb: 'Restore', danger: true,
      body: () => h('p', {}, 'Every process ends, and files that are in no checkpoint are lost. All checkpoints stay.'),
      run: () => perform('sandbox_restore', { sandbox_id: this.id, name }, `Restored ${name}`).then(() => forgetFiles(this.id)),
    });
  }

  /** @param {string} name */
  #askToRemove(name) {
    ask({
      title: `Delete the checkpoint ${name}?`, verb: 'Delete', danger: true,
      body: () => h('p', {}, 'The sandbox keeps its present files, but its processes may end.'),
      run: () => perform('sandbox_checkpoint', { sandbox_id: this.id, name, delete: true }, `Deleted ${name}`),
    });
  }

  /** @param {import('./state.js').Box} box */
  view({ checkpoints = [] }) {
    const save = button('Save a checkpoint', () => this.#askToSave(checkpoints), { icon: 'plus', look: checkpoints.length ? 'small' : '' });
    if (!checkpoints.length) {
      return emptyState('flag', 'No checkpoints', 'Save the files as they are now, to go back to or to fork from.', save);
    }
    return [
      h('div.toolbar', {}, h('span.grow.muted', {}, 'Newest first'), save),
      h('ul.rows', { 'aria-label': 'Checkpoints' }, [...checkpoints].reverse().map((name) => h('li', { key: name },
        h('div.row', {}, icon('flag'), h('span.name', {}, visible(name))),
        button('Restore', () => this.#askToRestore(name), { look: 'small', name: `Restore ${name}` }),
        button('Fork', () => askToCreate(`${this.id}@${name}`), { look: 'small', name: `Fork ${name}` }),
        button('Delete', () => this.#askToRemove(name), { icon: 'trash', look: 'small quiet bare', name: `Delete checkpoint ${name}` })))),
    ];
  }
}
