// Numbers and untrusted names, as people read them.

/** Controls, and characters that are invisible or reorder their neighbours. */
const DECEPTIVE = /[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/gu;

/** @param {string} character */
function escapeOf(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length <= 2 ? `\\x${code.padStart(2, '0')}` : `\\u${code.padStart(4, '0')}`;
}

/** A name on one line, with nothing hidden. @param {string} text */
export function visible(text) {
  return text.replace(DECEPTIVE, escapeOf);
}

/** The same for text that keeps its lines and tabs. @param {string} text */
export function visibleLines(text) {
  return text.replaceAll('\r\n', '\n').replace(DECEPTIVE, (found) => ('\n\t'.includes(found) ? found : escapeOf(found)));
}

/** @param {number} count */
export function formatBytes(count) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const scaled = count / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} ms */
export function formatAge(ms) {
  const seconds = Math.floor(ms / 1000), minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (seconds < 60) return `${seconds}s`;
  if (minutes < 60) return `${minutes}m`;
  return hours < 24 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** @param {number} ms */
export function formatDuration(ms) {
  if (ms < 1000) return `${ms} ms`;
  return ms < 60_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.floor(ms / 60_000)}m ${Math.floor(ms / 1000) % 60}s`;
}

/** @param {number} count @param {string} one @param {string} [many] */
export function plural(count, one, many = `${one}s`) {
  return `${count} ${count === 1 ? one : many}`;
}

/** A failure as a sentence. @param {unknown} error */
export function explain(error) {
  const text = visibleLines(error instanceof Error ? error.message : `${error}`);
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.\n`]$/.test(text) ? '' : '.');
}

/** A word as a shell needs it. @param {string} word */
export function quoted(word) {
  return /^[\w/.@:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** @param {string} text */
export function splitWords(text) {
  return text.split(/[\s,]+/).filter(Boolean);
}
