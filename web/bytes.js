// Bytes, as tools carry them and as people read them.

/** @param {string} text */
export function fromBase64(text) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** @param {Uint8Array} bytes */
export function toBase64(bytes) {
  const pieces = [];
  for (let at = 0; at < bytes.length; at += 8192) pieces.push(String.fromCharCode(...bytes.subarray(at, at + 8192)));
  return btoa(pieces.join(''));
}

/** The encoding of a file that starts so, or '' if it is not text. @param {Uint8Array} start */
export function encodingOf(start) {
  const mark = { '255,254': 'utf-16le', '254,255': 'utf-16be' }[`${start.subarray(0, 2)}`];
  if (mark || start.includes(0)) return mark ?? '';
  try {
    new TextDecoder('utf-8', { fatal: true }).decode(start, { stream: true });
    return 'utf-8';
  } catch {
    return 'windows-1252';
  }
}

/** The rows of a table. Its separator is the one that its first line has most of. @param {string} text */
export function parseTable(text) {
  const first = text.slice(0, `${text}\n`.indexOf('\n')).replace(/"[^"]*"/g, '');
  const [separator] = [',', ';', '\t'].sort((a, b) => first.split(b).length - first.split(a).length);
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, 'y');
  /** @type {string[][]} */
  const rows = [[]];
  for (let found; cell.lastIndex < text.length && (found = cell.exec(text));) {
    rows[rows.length - 1].push(found[1]?.replaceAll('""', '"') ?? found[2]);
    if (found[3] !== separator) rows.push([]);
  }
  return rows.filter((row) => row.length);
}
