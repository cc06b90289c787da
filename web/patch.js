// One file's patch, as lines to read.
import { h } from './dom.js';
import { visibleLines } from './format.js';

const LINES_MAX = 20_000;
/** @type {Record<string, string>} */
const LINE_LOOKS = { '+': 'plus', '-': 'minus', '@': 'hunk', '\\': 'hunk' };

/** @param {string[]} lines @param {string} sign */
const endsInReturn = (lines, sign) => lines.some((line) => line[0] === sign && line.endsWith('\r'));

/** `whole` says where the rest can be seen. @param {string | undefined} patch @param {import('./dom.js').Content} whole */
export function patchView(patch, whole) {
  const remark = (/** @type {import('./dom.js').Content[]} */ ...text) => h('p.footnote', {}, ...text);
  if (patch === undefined) return [remark('This change is too large to show here. See it with ', whole)];
  const lines = patch.replace(/\n$/, '').split('\n');
  const first = lines.findIndex((line) => line.startsWith('@@') || line === 'GIT binary patch');
  const body = first < 0 ? [] : lines.slice(first), binary = body[0] === 'GIT binary patch';
  const facts = lines.slice(0, first < 0 ? undefined : first).filter((line) => /^(old|new) mode|^new file mode 1(20000|00755)/.test(line));
  // A carriage return at a line's end is shown only where the change is about that.
  const hasBoth = ['+', '-'].every((sign) => body.some((line) => line[0] === sign));
  const shows = hasBoth && endsInReturn(body, '+') !== endsInReturn(body, '-');
  return [
    facts.length > 0 && remark(visibleLines(facts.join(', ').replace('new file mode 120000', 'a symlink').replace('new file mode 100755', 'executable'))),
    binary ? remark('This file is binary.') : body.length > 0 && h('div.lines', { tabindex: 0 }, body.slice(0, LINES_MAX).map((line) =>
      h('div', { class: LINE_LOOKS[line[0]] }, visibleLines(line.replace(/\r$/, shows ? '\u240d' : ''))))),
    !binary && body.length > LINES_MAX && remark(`These are the first ${LINES_MAX} lines. See the rest with `, whole),
  ];
}
