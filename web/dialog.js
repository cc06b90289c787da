// The one modal dialog, and passing notices. Hosts forbid confirm() and alert().
import { drawNow, focusOn, h, keepingFocus, redraw } from './dom.js';
import { explain } from './format.js';
import { button, problem } from './widgets.js';

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {() => import('./dom.js').Content} body
 * @property {string} verb The label of the button that agrees.
 * @property {boolean} [danger]
 * @property {() => boolean} [ready] Until this is true, that button does nothing.
 * @property {() => Promise<unknown>} run The dialog stays, with the reason, if this fails.
 */

const TOAST_MS = 4000;

/** @type {Question & { busy?: boolean, error?: string } | null} */
let question = null;
let toastText = '';
let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  toastText = text;
  clearTimeout(toastTimer);
  if (text) toastTimer = setTimeout(toast, TOAST_MS + 40 * text.length, '');
  redraw();
}

/** Shows why something failed that had no dialog. @param {unknown} error */
export function complain(error) {
  toast(explain(error));
}

/** @param {Question} next */
export function ask(next) {
  question = next;
  drawNow();
  const element = document.querySelector('dialog');
  if (!element?.open) element?.showModal();
  focusOn('dialog :is(input:not([type=checkbox]), select), dialog footer button');
}

export function dismiss() {
  question = null;
  keepingFocus(() => document.querySelector('dialog')?.close());
  redraw();
}

export async function agree() {
  const asked = question;
  if (!asked || asked.busy || asked.ready?.() === false) return;
  Object.assign(asked, { busy: true, error: '' });
  try {
    await asked.run();
    if (question === asked) dismiss();
  } catch (error) {
    asked.error = explain(error);
    if (question !== asked) toast(asked.error);
  }
  asked.busy = false;
  redraw();
}

export function overlaysView() {
  return [
    h('dialog', { 'aria-labelledby': 'question', oncancel: dismiss }, question && [
      h('h2', { id: 'question' }, question.title),
      h('div.body', {}, question.body(), problem(question.error)),
      h('footer', {},
        button(question.busy ? 'Hide' : 'Cancel', dismiss),
        button(question.verb, agree, { look: `solid ${question.danger ? 'danger' : ''}`, busy: question.busy || question.ready?.() === false })),
    ]),
    h('div.toasts', { role: 'status' }, toastText && h('div.toast', { key: toastText }, toastText)),
  ];
}
