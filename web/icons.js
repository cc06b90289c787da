import { h } from './dom.js';

const RING = 'M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18z';

/** Strokes on a grid of 24. */
const ICONS = {
  box: 'M12 2.5l8.5 4.7v9.6L12 21.5l-8.5-4.7V7.2zM3.5 7.2L12 12l8.5-4.8M12 12v9.5',
  plus: 'M12 5v14M5 12h14',
  back: 'M14 6l-6 6l6 6',
  close: 'M6 6l12 12M18 6L6 18',
  play: 'M8 5l11 7l-11 7z',
  stop: 'M7 7h10v10H7z',
  restart: 'M19.5 13a7.5 7.5 0 1 1-2.3-6.4L20 9M20 4v5h-5',
  erase: 'M9 20l-5-5L14 5l7 7l-8 8zM9 10l7 7M13 20h8',
  trash: 'M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5',
  terminal: 'M5 7l5 5l-5 5M13 18h6',
  pulse: 'M3 12h4l3-7l4 14l3-7h4',
  folder: 'M3 6h6l2 2.5h10V19H3z',
  file: 'M6 3h8l5 5v13H6zM13 3v6h6',
  link: 'M5 19v-4a5 5 0 0 1 5-5h9M15 6l4 4l-4 4',
  diff: 'M12 4v10M7 9h10M7 19h10',
  flag: 'M6 21V4h12l-3 4.5l3 4.5H6',
  globe: `${RING}M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18`,
  screen: 'M3 5h18v11H3zM8 20h8M12 16v4',
  alert: `${RING}M12 7.5v5.5M12 16.4v.1`,
  theme: `${RING}M12 3v18M12 9l5-4M12 14l8-6M12 19l9-7`,
  download: 'M12 4v11M7 11l5 5l5-5M5 20h14',
  upload: 'M12 16V5M7 9l5-5l5 5M5 20h14',
  check: 'M5 13l4 4L19 7',
  forward: 'M10 6l6 6l-6 6',
  expand: 'M14 4h6v6M20 4l-6 6M10 20H4v-6M4 20l6-6',
};

/** @typedef {keyof typeof ICONS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return h('svg.icon', { viewBox: '0 0 24 24', 'aria-hidden': true }, h('path', { d: ICONS[name] }));
}
