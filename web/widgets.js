// Small pieces that several views use.
import { h } from './dom.js';
import { icon } from './icons.js';

/**
 * @typedef {import('./dom.js').Content} Content
 * @typedef {import('./dom.js').Props} Props
 * @typedef {import('./icons.js').IconName} IconName
 */

/** The look of a harmless button that people press in quick succession. */
export const STEPPER = 'small stepper';

/**
 * One that is `busy` does nothing but, unlike a disabled one, keeps the focus. The second half of a
 * double click does nothing either, since the first may have put another button under the pointer.
 * @param {string} label
 * @param {() => unknown} action
 * @param {{ icon?: IconName, look?: string, busy?: boolean, name?: string }} [options]
 */
export function button(label, action, { icon: picture, look, busy = false, name = label } = {}) {
  return h('button.button', {
    key: name, type: 'button', class: look, 'aria-label': name, 'aria-disabled': busy,
    title: /bare|compact/.test(look ?? '') && name, onclick: (/** @type {MouseEvent} */ event) => busy || (event.detail > 1 && look !== STEPPER) || action(),
  }, picture && icon(picture), h('span', {}, label));
}

/** @param {string} text @param {string} [tone] */
export function badge(text, tone) {
  return h('span.badge', { class: tone }, text);
}

/** @param {IconName} picture @param {string} title @param {Content} text @param {Content} [action] */
export function emptyState(picture, title, text, action) {
  return h('div.empty', {}, h('div.emblem', {}, icon(picture)), h('h3', {}, title), h('p', {}, text), action);
}

/** Nothing, for no text. @param {string | undefined} text @param {Content} [action] */
export function problem(text, action) {
  return text ? h('div.problem', { role: 'alert' }, icon('alert'), h('p', {}, text), action) : null;
}

export function loading() {
  return h('div.empty', { role: 'status', 'aria-label': 'Loading' }, h('div.spinner'));
}

/**
 * The props that tie an input to a member of `values`. Hosts forbid forms, so Enter is handled here.
 * @template {string} Name
 * @param {Record<Name, string>} values @param {Name} name @param {() => unknown} [submit]
 * @returns {Props}
 */
export function bound(values, name, submit) {
  return {
    value: values[name], spellcheck: 'false', autocomplete: 'off', autocapitalize: 'off',
    oninput: (/** @type {Event} */ event) => (values[name] = /** @type {HTMLInputElement} */ (event.target).value),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== 'Enter' || event.isComposing || !submit) return;
      event.preventDefault();
      submit();
    },
  };
}

/** @param {string} label @param {Content} control */
export function field(label, control) {
  return h('label.field', { key: label }, h('span', {}, label), control);
}

/** @param {Content} label @param {boolean} checked @param {(checked: boolean) => unknown} change @param {string} [key] */
export function checkbox(label, checked, change, key) {
  const onchange = (/** @type {Event} */ event) => change(/** @type {HTMLInputElement} */ (event.target).checked);
  return h('label.choice', { key }, h('input', { type: 'checkbox', checked, onchange }), h('span', {}, label));
}

/** @param {string} title @param {Content[]} content */
export function section(title, ...content) {
  return h('section.group', { key: title, 'aria-label': title }, h('h3', {}, title), ...content);
}

/** @param {Props} props @param {string[][]} choices Each is a value and its label. */
export function select(props, choices) {
  return h('select', props, choices.map(([value, label]) => h('option', { value }, label)));
}

/**
 * For a group's keydown: arrows, Home and End go to another of its `items`, and may press it.
 * @param {KeyboardEvent} event @param {string} items @param {string[]} arrows Back, then forward.
 * @param {boolean} press
 */
export function rove(event, items, arrows, press) {
  const all = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll(items)];
  const at = all.indexOf(/** @type {Element} */ (event.target));
  const to = { [arrows[0]]: at - 1, [arrows[1]]: (at + 1) % all.length, Home: 0, End: -1 }[event.key];
  const target = to === undefined || at < 0 ? null : all.at(to);
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  target.focus();
  if (press) target.click();
}

/** @param {{ type?: string, mimeType?: string, data?: string }} image */
export function imageSource(image) {
  return `data:${image.mimeType === 'image/jpeg' ? 'image/jpeg' : 'image/png'};base64,${image.data}`;
}
