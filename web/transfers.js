// Moving files between the person's computer and a sandbox, in pieces.
import { fromBase64, toBase64 } from './bytes.js';
import { formatBytes } from './format.js';
import { act, call, commandLine, transport } from './state.js';

const PIECE = 1024 * 1024;
const UPLOAD_FILES_MAX = 5000;

/** @typedef {(text: string) => void} Progress */

/** @param {string} id @param {string} path @param {number} offset @param {number} max_bytes */
export async function readPiece(id, path, offset, max_bytes) {
  const { data, size } = await act('read', id, { path, offset, max_bytes });
  return { bytes: fromBase64(data), size: /** @type {number} */ (size) };
}

/** @param {string} id @param {string} path @param {number} most @param {Progress} [progress] */
export async function readWhole(id, path, most, progress) {
  const parts = [];
  for (let offset = 0, end = 1; offset < end;) {
    const { bytes, size } = await readPiece(id, path, offset, PIECE);
    if (size > most) throw new Error(`it is over ${formatBytes(most)}; use \`${commandLine('cp', `${id}:${path}`, '.')}\``);
    // A log that grows is taken as far as it went at first.
    end = !bytes.length ? 0 : offset ? end : size;
    parts.push(bytes);
    offset += bytes.length;
    progress?.(`${formatBytes(offset)} of ${formatBytes(size)}`);
  }
  return parts;
}

/** In a name from a tool, \xNN is a raw byte. This gives printf's form of it. @param {string} path */
function forPrintf(path) {
  return path.replace(/\\x([0-9a-f]{2})|\\/g, (_, hex) => `\\0${parseInt(hex ?? '5c', 16).toString(8).padStart(3, '0')}`);
}

/** @param {string} sandbox_id @param {string} script It has `$path` and `$2`. @param {string} path @param {string} scratch */
async function runScript(sandbox_id, script, path, scratch) {
  const args = ['sh', '-ec', `path=$(printf %b/ "$1"); path=\${path%/}; ${script}`, 'sh', forPrintf(path), scratch];
  let outcome = await call('sandbox_run', { sandbox_id, args });
  while (outcome.status === 'running') outcome = await call('sandbox_check', { sandbox_id, job_id: outcome.job_id });
  if (outcome.exit_code !== 0) throw new Error(outcome.stderr.trim() || `it ended with status ${outcome.exit_code}`);
}

/** @template T @param {string} sandbox_id @param {(scratch: string) => Promise<T>} work */
async function withScratch(sandbox_id, work) {
  const scratch = `/tmp/.cubby-transfer-${crypto.getRandomValues(new Uint32Array(2)).join('')}`;
  try {
    return await work(scratch);
  } finally {
    await call('sandbox_delete_files', { sandbox_id, paths: [scratch], recursive: true }).catch(() => {});
  }
}

/** A folder comes as a tar archive. @param {string} id @param {string} path @param {boolean} isFolder @param {Progress} progress */
export async function download(id, path, isFolder, progress) {
  const name = path.slice(path.lastIndexOf('/') + 1);
  if (!isFolder) return transport.save(name, await readWhole(id, path, transport.downloadMax, progress));
  const parts = await withScratch(id, async (scratch) => {
    await runScript(id, 'cd "${path%/*}/"; tar -czf "$2" --exclude "${2##*/}" -- "${path##*/}"', path, scratch);
    return readWhole(id, scratch, transport.downloadMax, progress);
  });
  return transport.save(`${name}.tar.gz`, parts);
}

/** The file appears whole or not at all. @param {string} sandbox_id @param {string} path @param {File} file @param {Progress} progress */
export async function upload(sandbox_id, path, file, progress) {
  const write = async (/** @type {string} */ to, /** @type {Blob} */ blob) => call('sandbox_write_files',
    { sandbox_id, files: [{ path: to, encoding: 'base64', content: toBase64(new Uint8Array(await blob.arrayBuffer())) }] });
  if (file.size <= PIECE) return write(path, file);
  return withScratch(sandbox_id, async (scratch) => {
    for (let at = 0; at < file.size; at += PIECE) {
      await write(`${scratch}/${`${at}`.padStart(16, '0')}`, file.slice(at, at + PIECE));
      progress(`${formatBytes(at)} of ${formatBytes(file.size)}`);
    }
    await runScript(sandbox_id, `mkdir -p "\${path%/*}/"; draft=\${path%/*}/\${2##*/}.part; trap 'rm -f "$draft"' EXIT
      for part in "$2"/*; do cat "$part"; rm "$part"; done >"$draft"; mv -T "$draft" "$path"`, path, scratch);
  });
}

/** @param {FileSystemEntry} entry @param {[string, File][]} found */
async function collect(entry, found) {
  if (found.length >= UPLOAD_FILES_MAX) throw new Error(`that is over ${UPLOAD_FILES_MAX} files; drop an archive, or use \`cubby cp\``);
  if (entry.isFile) {
    found.push([entry.fullPath.slice(1), await new Promise((resolve, reject) => /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject))]);
    return;
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;)
    for (const inner of batch) await collect(inner, found);
}

/** What was dropped, with the contents of folders, by path. @param {DataTransfer} transfer */
export async function droppedFiles(transfer) {
  /** @type {[string, File][]} */
  const found = [];
  const items = [...transfer.items].map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  for (const { entry, file } of items) {
    if (entry) await collect(entry, found);
    else if (file) found.push([file.name, file]);
  }
  return found;
}
