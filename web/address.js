// The sandbox and the tab are in the address, so that reload and Back work. An app has no address.
import { redraw } from './dom.js';
import { refresh, state, transport } from './state.js';
import { HttpTransport } from './transport.js';

const HAS_ADDRESS = transport instanceof HttpTransport;

function readAddress() {
  const [, id, tab] = /^#\/([a-z0-9-]+)\/(\w+)$/.exec(location.hash) ?? [];
  Object.assign(state, id ? { selected: id, tab, page: 'detail' } : { page: 'list' });
}

/** Goes to another sandbox or tab. With no sandbox, it is the first. @param {string} id @param {string} [tab] */
export function go(id, tab = state.tab) {
  const moves = id !== state.selected, hash = id ? `#/${id}/${tab}` : '';
  // The entry that Back returns to must name what it showed.
  if (HAS_ADDRESS && !location.hash && state.selected && document.querySelector('main')?.clientWidth)
    history.replaceState(null, '', `#/${state.selected}/${state.tab}`);
  Object.assign(state, { selected: id, tab, page: id ? 'detail' : 'list' });
  if (HAS_ADDRESS && location.hash !== hash) history.pushState(null, '', hash || location.pathname);
  if (moves) refresh();
}

export function followAddress() {
  if (!HAS_ADDRESS) return;
  readAddress();
  addEventListener('popstate', () => {
    readAddress();
    redraw();
    refresh();
  });
}
