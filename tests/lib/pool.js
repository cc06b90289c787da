// Runs test files, each in a process of its own, within the job limit that the whole run shares.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

// A FIFO that ./dev fills with one byte for each job that may run, as make's job server does.
const slots = await fs.promises.open(process.env.TEST_SLOTS, 'r+');
const takeSlot = () => slots.read(Buffer.alloc(1), 0, 1, null);
const returnSlot = () => fs.writeSync(slots.fd, '.');

const running = new Set();
let interrupted = false;

export async function inSlot(work) {
  await takeSlot();
  try {
    return await work();
  } finally {
    returnSlot();
  }
}

async function runFile(label, { file, env }, flags) {
  const began = Date.now();
  const child = spawn(process.execPath, ['--test-reporter=spec', ...flags, file], { env, stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (text) => (output += text));
  running.add(child);
  const closed = once(child, 'close');
  const [status] = await once(child, 'exit');
  // Something that a failed test left may hold the pipes open.
  await Promise.race([closed, sleep(5000, null, { ref: false })]);
  for (const stream of [child.stdout, child.stderr]) stream.destroy();
  running.delete(child);
  const count = (what) => Number(new RegExp(`^ℹ ${what} (\\d+)`, 'm').exec(output)?.[1] ?? 0);
  const skipped = !!process.env.CI && count('skipped') > 0;
  const listing = output.replace(/^ℹ (tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) \S+\n/gm, '');
  console.log(`# ${label}: ${path.relative('.', file)} (${Math.round((Date.now() - began) / 1000)} s)\n${listing}${skipped ? 'A skip is a failure in CI.' : ''}`);
  if (status !== 0) fs.appendFileSync(process.env.TEST_FAILURES, `# ${label}: ${file}\n${output.split('✖ failing tests:').at(-1).slice(0, 6000)}\n`);
  return { file, ok: status === 0 && !skipped, passed: count('pass'), leftOut: output.match(/^- left out/gm)?.length ?? 0 };
}

/** Each of `runs` is { file, env }. True if all passed. */
export async function runFiles(label, runs, flags) {
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {
    interrupted = true;
    for (const child of running) child.kill(signal);
  });
  const began = Date.now();
  const started = [];
  for (const run of runs) {
    await takeSlot();
    if (interrupted) {
      returnSlot();
      break;
    }
    started.push(runFile(label, run, flags).finally(returnSlot));
  }
  const results = await Promise.all(started);
  const failed = results.filter((result) => !result.ok).map((result) => path.basename(result.file));
  const sum = (key) => results.reduce((total, result) => total + result[key], 0);
  console.log(`## ${label}: ${sum('passed')} passed and ${sum('leftOut')} left out in ${Math.round((Date.now() - began) / 1000)} s` +
    `${failed.length ? `; FAILED: ${failed.join(' ')}` : ''}`);
  return !failed.length && !interrupted;
}
