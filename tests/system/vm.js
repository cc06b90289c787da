// Boots Debian under QEMU's software emulation, with no network device, and runs guest/boot.sh.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import { ROOT, isRoot } from '../lib/world.js';

const HERE = path.join(ROOT, 'tests/system');
const PATIENCE_MS = 2_400_000;

const run = (program, ...args) => promisify(execFile)(program, args, { timeout: PATIENCE_MS, maxBuffer: 1 << 26 });

/** Built once for each version of the recipe. */
async function baseImage() {
  const recipe = path.join(HERE, 'debian-image.sh');
  const folder = `/var/tmp/cubby-debian-${createHash('sha256').update(fs.readFileSync(recipe)).digest('hex').slice(0, 12)}`;
  if (!fs.existsSync(folder)) await run(...(isRoot ? [] : ['sudo']), recipe, folder);
  assert.equal(fs.lstatSync(folder).uid, 0, `${folder} is not root's`);
  return folder;
}

// The guest's clock counts instructions, so a loaded host trips none of its deadlines.
const COUNTING = ['-icount', 'shift=1'];

/** What each case printed, by name. The `extra` files go beside those of `guest`, which has boot.sh. */
export async function runInDebian({ guest = path.join(HERE, 'guest'), extra = [], clock = COUNTING } = {}) {
  const image = await baseImage();
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'cubby-vm-'));
  const [payload, output, log] = ['payload.tar', 'output', 'console'].map((name) => path.join(dir, name));
  try {
    const [deb] = (await run(path.join(ROOT, 'dev'), 'package')).stdout.split('\n');
    await run('tar', '-cf', payload, '--owner=0', '--group=0', '--mode=a+rX',
      ...[deb, ...extra].flatMap((file) => ['-C', path.dirname(file), path.basename(file)]), '-C', guest, '.');
    await run('qemu-system-x86_64', '-accel', 'tcg', '-m', '1024', '-nodefaults', '-display', 'none', '-no-reboot',
      ...clock,
      '-kernel', `${image}/kernel`, '-initrd', `${image}/initrd`,
      '-append', 'root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests',
      '-drive', `file=${image}/disk,format=raw,if=virtio,snapshot=on`,
      '-drive', `file=${payload},format=raw,if=virtio,readonly=on`,
      '-serial', `file:${log}`, '-serial', `file:${output}`);
    const text = fs.readFileSync(output, 'utf8').replaceAll('\r', '');
    assert.match(text, /^### end$/m, `${text}\n${fs.readFileSync(log, 'utf8')}`);
    return Object.fromEntries(text.split(/^### /m).slice(1).map((part) => /(.*)\n([^]*)/.exec(part).slice(1)));
  } finally {
    fs.rmSync(dir, { recursive: true });
  }
}
