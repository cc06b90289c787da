// Views are functions that describe elements. After any change the page is described again and the
// document is made to match. A string only ever becomes a text node or an attribute's value.

/**
 * @typedef {Record<string, unknown>} Props Attributes, `key`, `value`, and handlers named `on...`.
 * @typedef {{ tag: string, props: Props, children: Part[] }} Shape
 * @typedef {Shape | Node | string} Part A Node is placed as it is, and its owner keeps it current.
 * @typedef {Part | false | null | undefined | Part[] | (Part | false | null | undefined)[]} Content
 */

const SVG_TAGS = new Set(['svg', 'path']);

/** @type {WeakMap<Node, Shape>} */
const shapes = new WeakMap();
/** @type {(() => Content) | null} */
let rootView = null;
let drawQueued = false;

/**
 * @param {string} selector A tag, and then any classes: "button.primary".
 * @param {Props} [props]
 * @param {Content[]} content
 * @returns {Shape}
 */
export function h(selector, props = {}, ...content) {
  const [tag, ...classes] = selector.split('.');
  const children = /** @type {Part[]} */ (content.flat().filter(Boolean));
  return { tag, props: { ...props, class: [...classes, props.class].filter(Boolean).join(' ') || null }, children };
}

/** @param {Event} event */
function dispatch(event) {
  const handler = shapes.get(/** @type {Node} */ (event.currentTarget))?.props[`on${event.type}`];
  if (typeof handler === 'function') handler(event);
  redraw();
}

/** @param {Element} element @param {Shape} shape */
function update(element, shape) {
  const before = shapes.get(element)?.props ?? {};
  shapes.set(element, shape);
  for (const name of Object.keys({ ...before, ...shape.props })) {
    const value = shape.props[name];
    if (value === before[name] || name === 'key' || name === 'value') continue;
    if (name.startsWith('on')) element.addEventListener(name.slice(2), dispatch);
    else if (name.startsWith('aria-') && typeof value === 'boolean') element.setAttribute(name, `${value}`);
    else if (value === false || value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : `${value}`);
  }
  reconcile(element, shape.children);
  const input = /** @type {HTMLInputElement} */ (element);
  if ('value' in shape.props && input.value !== shape.props.value) input.value = `${shape.props.value}`;
  if ('checked' in shape.props) input.checked = !!shape.props.checked;
}

/** Elements with the same tag, key and first class stand for each other. @param {Shape} shape */
function identity(shape) {
  return `${shape.tag} ${shape.props.key ?? `${shape.props.class}`.split(' ')[0]}`;
}

/** @param {Part} part @param {Map<string, Node[]>} spare @returns {Node} */
function realise(part, spare) {
  if (part instanceof Node) return part;
  if (typeof part === 'string') {
    const text = spare.get('text')?.pop() ?? new Text();
    if (text.nodeValue !== part) text.nodeValue = part;
    return text;
  }
  const namespace = SVG_TAGS.has(part.tag) ? 'http://www.w3.org/2000/svg' : 'http://www.w3.org/1999/xhtml';
  const element = spare.get(identity(part))?.pop() ?? document.createElementNS(namespace, part.tag);
  update(/** @type {Element} */ (element), part);
  return element;
}

/** Moves as little as it can, since a moved element loses focus. @param {Element} parent @param {Part[]} parts */
function reconcile(parent, parts) {
  /** @type {Map<string, Node[]>} */
  const spare = new Map();
  const present = [...parent.childNodes].reverse();
  for (const node of present) {
    const shape = shapes.get(node);
    const name = shape ? identity(shape) : node instanceof Text ? 'text' : 'foreign';
    if (!spare.has(name)) spare.set(name, []);
    spare.get(name)?.push(node);
  }
  const wanted = new Set(parts.map((part) => realise(part, spare)));
  for (const node of present) if (!wanted.has(node)) node.remove();
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Element} parent @param {Content[]} content */
export function render(parent, ...content) {
  reconcile(parent, h('div', {}, ...content).children);
}

/** If what had the focus is gone, the nearest part of the page that is left gets it. @param {() => void} change */
export function keepingFocus(change) {
  const around = [];
  for (let at = document.activeElement; at && at !== document.body; at = at.parentElement) around.push(at);
  change();
  if (!around.length || document.activeElement !== document.body) return;
  const heir = around.find((element) => element.isConnected && element.checkVisibility()) ?? document.querySelector('main, .app');
  if (!(heir instanceof HTMLElement)) return;
  if (heir.tabIndex < 0) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

export function drawNow() {
  drawQueued = false;
  keepingFocus(() => render(document.body, rootView?.()));
}

export function redraw() {
  if (!drawQueued) queueMicrotask(drawNow);
  drawQueued = true;
}

/** @param {() => Content} view */
export function mount(view) {
  rootView = view;
  drawNow();
}

/** @param {string} selector */
export function focusOn(selector) {
  drawNow();
  /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();
}

/** @param {number} ms @returns {Promise<void>} */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
