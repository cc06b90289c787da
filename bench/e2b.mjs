// Run by bench_e2b.py, under `cubby e2b`. Prints its figures as JSON.
import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';

const { Sandbox } = createRequire(new URL('../tests/', import.meta.url))('e2b');
const [bubblewrap, ...flags] = process.argv.slice(2);
const ROUNDS = 60, CROWD = 100;

/** @param {() => unknown} work */
async function seconds(work) {
  await sleep(30);
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

/** @type {any[]} */
const boxes = [];
async function start() {
  const box = await Sandbox.create();
  boxes.push(box);
  await box.commands.run('true');
}
const clear = () => Promise.all(boxes.splice(0).map((box) => box.kill()));

const ours = [], theirs = [];
for (let round = 0; round < ROUNDS; round++) {
  ours.push(await seconds(start));
  await clear();
  theirs.push(await seconds(() => execFileSync(bubblewrap, flags, { stdio: 'ignore' })));
}
let errors = 0;
const crowd = await seconds(() => Promise.all(Array.from({ length: CROWD }, () => start().catch(() => errors++))));
await clear();
const median = (/** @type {number[]} */ times) => times.sort((a, b) => a - b)[times.length >> 1];
console.log(JSON.stringify({ ours: median(ours), theirs: median(theirs), crowd, errors }));
