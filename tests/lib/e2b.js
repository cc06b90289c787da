// `cubby e2b`, and the options that point E2B's own SDKs at it.
import { Sandbox } from '@e2b/code-interpreter';
import { eventually } from './world.js';

export async function serveE2b(world, flags = ['--network', 'none']) {
  const child = world.spawn(['e2b', ...flags]);
  await eventually(() => child.output().includes('E2B_SANDBOX_URL'), 'the server to listen');
  const { E2B_API_URL: url, E2B_API_KEY: apiKey } = Object.fromEntries([...child.output().matchAll(/export (\w+)=(.*)/g)].map((match) => match.slice(1)));
  const options = { apiUrl: url, sandboxUrl: url, apiKey, requestTimeoutMs: 0 };
  const stop = () => child.kill('SIGTERM') && child.done;
  world.cleanups.push(stop);
  return { url, options, stop, create: (more = {}, template = 'base') => Sandbox.create(template, { ...options, ...more }) };
}

export const sh = async (box, command, options) => (await box.commands.run(command, options)).stdout;
