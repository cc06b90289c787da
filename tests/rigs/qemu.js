// Real QEMU, under software emulation, with Debian's cloud kernel.
import { execFile, execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { suiteImage } from './images.js';

const beside = (file) => fileURLToPath(new URL(file, import.meta.url));
const CUBBY = path.join(process.env.TEST_BUILD ?? beside('../../build'), 'cubby');
/** The sizes of machine that several tests use. Each is booted once, here. */
const COMMON_SIZES = [[], ['--memory', '64m', '--cpus', '2']];

export async function start() {
  const kernel = execFileSync('sh', [beside('qemu-kernel.sh')], { encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] }).trim();
  // One CPU, since emulated ones spin for each other while the host is busy.
  const env = { CUBBY_BACKEND: 'qemu', CUBBY_IMAGE: 'suite', CUBBY_QEMU_KERNEL: kernel, CUBBY_QEMU_ACCEL: 'tcg', CUBBY_CPUS: '1' };
  const seed = fs.mkdtempSync(path.join(os.tmpdir(), 'cubby-qemu-'));
  const stop = () => fs.rmSync(seed, { recursive: true, force: true, maxRetries: 10 });
  const cubby = (...args) => promisify(execFile)(CUBBY, args, { env: { PATH: process.env.PATH, HOME: seed, CUBBY_STATE_DIR: seed, ...env } });
  try {
    await cubby('image', 'import', suiteImage(), 'suite');
    await Promise.all(COMMON_SIZES.map((flags) => cubby('run', ...flags, '--', 'true')));
  } catch (error) {
    console.error(error); // Should the clearing up fail too.
    stop();
    throw error;
  }
  return { env, features: ['stdio', 'checkpoints', 'restart-keeps-files'], info: { seed, kernel }, stop };
}

/**
 * Gives the world the image and the cache, as hard links. With its disk cached an image's layers are
 * never read, so only their folders are there.
 */
export function enter(world, { info: { seed } }) {
  fs.mkdirSync(world.state, { mode: 0o700 });
  execFileSync('cp', ['-al', `${seed}/images`, `${seed}/qemu`, world.state]);
  for (const key of fs.readdirSync(`${seed}/layers`)) {
    fs.mkdirSync(`${world.state}/layers/${key}/tree`, { recursive: true });
    fs.linkSync(`${seed}/layers/${key}/size`, `${world.state}/layers/${key}/size`);
  }
}

/** QEMU has no environment by which to know it, but its mounts name the world. */
export function machinesOf(world) {
  return fs.readdirSync('/proc').filter((pid) => {
    try {
      return /^\d+$/.test(pid) && fs.readFileSync(`/proc/${pid}/comm`, 'utf8').startsWith('qemu-system') &&
        fs.readFileSync(`/proc/${pid}/mountinfo`, 'utf8').includes(`/${path.basename(world.dir)}/`);
    } catch {
      return false;
    }
  }).map(Number);
}

export async function leave(world) {
  const { eventually } = await import('../lib/world.js');
  await eventually(() => !machinesOf(world).length, 'QEMU to end');
}
