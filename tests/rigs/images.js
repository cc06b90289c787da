// Root file systems for the backends that cannot use this machine's own programs.
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

/** The path of a tar file with a small Debian and these packages. Building one needs root. */
export function rootImage(name, packages) {
  const script = fileURLToPath(new URL('root-image.sh', import.meta.url));
  return execFileSync('sh', [script, name, ...packages], { encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] }).trim();
}

/** What the contract runs. */
export const suiteImage = () => rootImage('suite', ['ca-certificates', 'curl', 'git', 'iproute2', 'nodejs', 'procps', 'python3']);
