// The frame of the page, and its start.
import { askToCreate } from './actions.js';
import { followAddress } from './address.js';
import { detailView, goneView } from './detail.js';
import { complain, overlaysView } from './dialog.js';
import { h, mount } from './dom.js';
import { icon } from './icons.js';
import { listView } from './list.js';
import { findBox, keepPolling, refresh, state, transport } from './state.js';
import { AppTransport } from './transport.js';
import { button, emptyState, loading, problem } from './widgets.js';

function toggleTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  dataset.theme = dark ? 'light' : 'dark';
}

/** In a chat, the host picks the theme and may offer more room. */
function displayButton() {
  if (!(transport instanceof AppTransport)) return button('Switch theme', toggleTheme, { icon: 'theme', look: 'quiet bare' });
  const app = transport, { availableDisplayModes = [], displayMode } = app.context;
  const full = displayMode === 'fullscreen', toggle = () => app.toggleFullscreen().catch(complain);
  return availableDisplayModes.includes('fullscreen') &&
    button(full ? 'Leave full screen' : 'Full screen', toggle, { icon: full ? 'close' : 'expand', look: 'quiet bare' });
}

function contentView() {
  const { boxes, trouble } = state, box = findBox(state.selected);
  if (state.locked) {
    return emptyState('alert', 'This page needs its link',
      ['Open the whole link that ', h('code', {}, 'cubby dashboard'), ' printed. Each run makes a new one.']);
  }
  if (!boxes) return trouble ? emptyState('alert', 'Cannot list the sandboxes', trouble, button('Try again', refresh)) : loading();
  return [
    problem(trouble && `${trouble} What you see may be out of date.`, button('Try again', refresh, { look: 'small' })),
    state.selected
      ? h('div.columns', { class: `on-${box ? state.page : 'detail'}` }, boxes.length > 0 && listView(boxes), box ? detailView(box) : goneView(state.selected))
      : emptyState('box', 'No sandboxes yet', 'A sandbox is a disposable Linux computer. Those that an agent makes appear here as it works.',
        button('Create a sandbox', () => askToCreate(), { icon: 'plus', look: 'solid' })),
  ];
}

function pageView() {
  return [
    h('div.app', {},
      h('header.bar', {},
        h('h1', {}, h('span.logo', {}, icon('box')), 'cubby'),
        state.boxes && !state.trouble && h('span.live', {}, h('span.dot.running'), 'Live'),
        h('span.grow'),
        displayButton(),
        state.boxes && !state.locked && button('New sandbox', () => askToCreate(), { icon: 'plus', look: 'solid' })),
      contentView()),
    ...overlaysView(),
  ];
}

// A file that is dropped beside a folder must not replace the page.
for (const name of ['dragover', 'drop']) addEventListener(name, (event) => event.preventDefault());
followAddress();
mount(pageView);
keepPolling();
