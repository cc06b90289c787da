// Run by bench_e2b.py, under `cubby e2b`. Prints its figures as JSON.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';

const { Sandbox } = createRequire(new URL('../tests/', import.meta.url))('e2b');
const ROUNDS = 60, CROWD = 100;

/** @param {() => unknown} work */
async function milliseconds(work) {
  await sleep(30);
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** @type {any[]} */
const boxes = [];
async function start() {
  const box = await Sandbox.create();
  boxes.push(box);
  await box.commands.run('true');
}
const clear = () => Promise.all(boxes.splice(0).map((box) => box.kill()));

const times = [];
for (let round = 0; round < ROUNDS; round++) {
  times.push(await milliseconds(start));
  await clear();
}
let errors = 0;
const crowd = await milliseconds(() => Promise.all(Array.from({ length: CROWD }, () => start().catch(() => errors++))));
await clear();
console.log(JSON.stringify({ alone: times.sort((a, b) => a - b)[ROUNDS / 2], crowd, errors }));
