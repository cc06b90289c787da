// A sandbox's screen, fetched again and again, and a person's mouse and keyboard on it.
import { start } from './actions.js';
import { complain } from './dialog.js';
import { focusOn, h, sleep } from './dom.js';
import { explain } from './format.js';
import { call, findBox, isShown, isWatched, state, transport, watch } from './state.js';
import { AppTransport } from './transport.js';
import { button, checkbox, emptyState, imageSource, loading, problem } from './widgets.js';

const FRAME_PAUSE_MS = { changing: 100, still: 500 };
const DOUBLE_CLICK_MS = 250;
const DRAG_MIN_PIXELS = 5;
const QUEUE_MAX = 200;
const TEXT_MAX = 10_000;
/** What makes one notch of a wheel, by the event's unit: pixels, lines or pages. */
const NOTCH = [100, 3, 1];
const MOUSE_BUTTONS = ['left', 'middle', 'right'];
/** @type {Record<string, string>} */
const KEY_NAMES = {
  Enter: 'enter', Tab: 'tab', Escape: 'escape', Backspace: 'backspace', Delete: 'delete', Insert: 'insert',
  Home: 'home', End: 'end', PageUp: 'pageup', PageDown: 'pagedown', ' ': 'space', '+': 'plus',
  ArrowUp: 'up', ArrowDown: 'down', ArrowLeft: 'left', ArrowRight: 'right',
};

/** @typedef {{ x: number, y: number }} Point */

/** @param {MouseEvent | KeyboardEvent} event */
function modifiersOf({ ctrlKey, altKey, shiftKey, metaKey }) {
  return [ctrlKey && 'ctrl', altKey && 'alt', shiftKey && 'shift', metaKey && 'super'].filter(Boolean);
}

function toggleFullscreen() {
  if (transport instanceof AppTransport) return transport.toggleFullscreen();
  return document.fullscreenElement ? document.exitFullscreen() : document.querySelector('.screen')?.requestFullscreen();
}

export class ScreenPane {
  /** @type {{ source: string, width: number, height: number } | null} */
  #frame = null;
  #polling = false;
  #error = '';
  #inputError = '';
  /** Input goes one call at a time, to keep its order. @type {{ tool: string, args: Record<string, any> }[]} */
  #queue = [];
  /** @type {Point | null} */
  #pressed = null;
  /** A click that is held back, in case a second follows. @type {{ args: Point & { button: string, keys: string }, timer: number } | null} */
  #click = null;
  #fullSize = false;
  /** Scrolling that has not yet made a notch. */
  #scrolled = { x: 0, y: 0 };

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  #isShown() {
    return isShown(this.id, 'Screen') && findBox(this.id)?.status === 'running';
  }

  async opened() {
    if (this.#polling || !state.server?.view) return;
    [this.#polling, this.#error] = [true, ''];
    while (this.#isShown() && !this.#error) {
      const before = this.#frame?.source;
      if (isWatched() && document.querySelector('[role=tabpanel]')?.clientWidth) await this.#fetchFrame();
      await sleep(before === this.#frame?.source ? FRAME_PAUSE_MS.still : FRAME_PAUSE_MS.changing);
    }
    this.#polling = false;
  }

  async #fetchFrame() {
    try {
      const { width, height, images } = await watch({ sandbox_id: this.id, screen: true });
      this.#frame = { source: imageSource(images[0]), width, height };
    } catch (error) {
      this.#error = explain(error);
    }
  }

  /** @param {string} tool @param {Record<string, any>} args */
  async #send(tool, args) {
    this.#flushClick();
    const waiting = this.#queue.length > 1 ? this.#queue.at(-1) : null;
    if (waiting?.tool === tool && tool === 'sandbox_type' && waiting.args.text.length + args.text.length <= TEXT_MAX) waiting.args.text += args.text;
    else if (waiting?.tool === tool && args.direction && waiting.args.direction === args.direction) waiting.args.amount = Math.min(waiting.args.amount + args.amount, 50);
    else if (this.#queue.length < QUEUE_MAX && this.#queue.push({ tool, args }) === 1) await this.#drain();
  }

  async #drain() {
    this.#inputError = '';
    try {
      for (; this.#queue.length; this.#queue.shift()) await call(this.#queue[0].tool, { sandbox_id: this.id, ...this.#queue[0].args });
    } catch (error) {
      [this.#inputError, this.#queue] = [explain(error), []];
    }
  }

  /** @param {boolean} [double] */
  #flushClick(double = false) {
    const click = this.#click;
    this.#click = null;
    clearTimeout(click?.timer);
    if (click) this.#send('sandbox_click', { ...click.args, double });
  }

  /** Where an event is on the screen, which is scaled to fit and centred. @param {MouseEvent} event */
  #pointOf(event) {
    const { width, height } = this.#frame ?? { width: 1, height: 1 };
    const area = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    const scale = Math.min(area.width / width, area.height / height, 1);
    const x = Math.floor((event.clientX - area.left - area.width / 2) / scale + width / 2);
    const y = Math.floor((event.clientY - area.top - area.height / 2) / scale + height / 2);
    const point = { x: Math.max(0, Math.min(x, width - 1)), y: Math.max(0, Math.min(y, height - 1)) };
    return { point, inside: point.x === x && point.y === y };
  }

  /** @param {PointerEvent} event */
  #onPress(event) {
    const { point, inside } = this.#pointOf(event);
    this.#pressed = inside ? point : null;
    event.preventDefault();
    focusOn('.keyboard');
    /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  #onRelease(event) {
    const from = this.#pressed, { point } = this.#pointOf(event), mouseButton = MOUSE_BUTTONS[event.button];
    const near = (/** @type {Point} */ other) => Math.hypot(other.x - point.x, other.y - point.y) < DRAG_MIN_PIXELS;
    const keys = modifiersOf(event).join('+');
    this.#pressed = null;
    if (!from || !mouseButton) return;
    if (!near(from)) {
      this.#send('sandbox_drag', { from_x: from.x, from_y: from.y, to_x: point.x, to_y: point.y, button: mouseButton, keys });
    } else if (this.#click?.args.button === mouseButton && near(this.#click.args)) {
      this.#flushClick(true);
    } else {
      this.#flushClick();
      this.#click = { args: { ...point, button: mouseButton, keys }, timer: setTimeout(() => this.#flushClick(), DOUBLE_CLICK_MS) };
    }
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    if (!document.activeElement?.matches('.keyboard')) return;
    event.preventDefault();
    const axis = Math.abs(event.deltaX) > Math.abs(event.deltaY) ? 'x' : 'y';
    this.#scrolled[axis] += (axis === 'x' ? event.deltaX : event.deltaY) / NOTCH[event.deltaMode];
    const notches = Math.trunc(this.#scrolled[axis]), direction = { x: ['left', 'right'], y: ['up', 'down'] }[axis][Number(notches > 0)];
    this.#scrolled[axis] -= notches;
    if (notches) this.#send('sandbox_scroll', { ...this.#pointOf(event).point, direction, amount: Math.min(Math.abs(notches), 50) });
  }

  /** Text, composed or pasted, arrives as input instead. @param {KeyboardEvent} event */
  #onKey(event) {
    const { key, ctrlKey, altKey, metaKey, shiftKey } = event, single = [...key].length === 1;
    const name = KEY_NAMES[key] ?? (single || /^F\d+$/.test(key) ? key.toLowerCase() : '');
    const isText = single && (event.getModifierState('AltGraph') || !(ctrlKey || metaKey || (altKey && key <= '~')));
    const pastes = name === 'v' && (metaKey || (ctrlKey && shiftKey));
    if (!name || event.isComposing || isText || pastes) return;
    event.preventDefault();
    if (key === 'Escape' && shiftKey) focusOn('.screen .toolbar input');
    else this.#send('sandbox_key', { keys: [...modifiersOf(event), name].join('+') });
  }

  /** @param {Event} event */
  #onText(event) {
    const area = /** @type {HTMLTextAreaElement} */ (event.target), characters = [...area.value];
    if (/** @type {InputEvent} */ (event).isComposing) return;
    area.value = '';
    for (let at = 0; at < characters.length; at += TEXT_MAX) this.#send('sandbox_type', { text: characters.slice(at, at + TEXT_MAX).join('') });
  }

  #controls() {
    return {
      role: 'application', 'aria-label': 'Screen',
      onpointerdown: this.#onPress.bind(this), onpointerup: this.#onRelease.bind(this), onwheel: this.#onWheel.bind(this),
      oncontextmenu: (/** @type {Event} */ event) => event.preventDefault(),
    };
  }

  #keyboard() {
    return h('textarea.keyboard', {
      'aria-label': 'Keyboard of the screen. Shift+Escape leaves it.', spellcheck: 'false', autocapitalize: 'off',
      onkeydown: this.#onKey.bind(this), oninput: this.#onText.bind(this), oncompositionend: this.#onText.bind(this),
    });
  }

  /** @param {import('./state.js').Box} box */
  view(box) {
    const control = state.server?.control;
    if (!state.server?.view) return emptyState('screen', 'The screen is not shown', ['This server needs ', h('code', {}, '--gui view'), '.']);
    if (box.status !== 'running') {
      return emptyState('screen', 'This sandbox is stopped', 'Start it to see its screen.', button('Start and view', () => start(box), { icon: 'play' }));
    }
    if (this.#error) return emptyState('screen', 'No picture', this.#error, button('Try again', () => this.opened(), { icon: 'restart' }));
    if (!this.#frame) return loading();
    const { source, width, height } = this.#frame;
    return h('div.screen', {},
      problem(this.#inputError),
      control && this.#keyboard(),
      h('div.viewport', {}, h('div.display', { ...(control && this.#controls()), style: this.#fullSize && `width: ${width}px; height: ${height}px` },
        h('img', { src: source, alt: `The screen of ${this.id}`, draggable: 'false' }))),
      h('div.toolbar.under', {},
        h('span.grow.muted', {}, control ? 'Ctrl+Shift+V pastes. Shift+Esc leaves the screen.' : ['View only. To click and type, the server needs ', h('code', {}, '--gui control'), '.']),
        checkbox('Full size', this.#fullSize, (on) => (this.#fullSize = on)),
        button('Fill the screen', () => toggleFullscreen()?.catch(complain), { icon: 'expand', look: 'small quiet bare' })));
  }
}
