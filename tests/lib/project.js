// A host folder with a sandbox over it, for the tests of diff and apply.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';

/** Runs git on the host, with nobody's settings. */
export function git(folder, args, input) {
  return execFileSync('git', ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid', ...args], {
    cwd: folder, input, encoding: 'utf8', stdio: 'pipe', env: { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: '1' },
  });
}

/** What git would record of a folder, as { path: description }. `everything` adds .git, folders and all of each mode. */
export function tree(top, { everything = false } = {}) {
  const found = {};
  const visit = (folder, prefix) => {
    for (const name of fs.readdirSync(folder, { encoding: 'buffer' })) {
      const file = Buffer.concat([folder, Buffer.from('/'), name]);
      const key = prefix + name.toString('latin1');
      const stat = fs.lstatSync(file);
      const mode = everything ? `${stat.mode.toString(8)} ${stat.uid}` : stat.mode & 0o100 ? 'executable' : 'plain';
      if (key === '.git' && !everything) continue;
      if (stat.isSymbolicLink()) found[key] = `link ${fs.readlinkSync(file, 'latin1')}`;
      else if (stat.isFile()) found[key] = `${mode} ${createHash('sha256').update(fs.readFileSync(file)).digest('hex')}`;
      else if (everything) found[key] = mode;
      if (stat.isDirectory()) visit(file, `${key}/`);
    }
  };
  visit(Buffer.from(top), '');
  return found;
}

/** The numbers from 1, a line each. */
export const numbered = (count) => Array.from({ length: count }, (_, i) => `${i + 1}\n`).join('');

/** So many files that a folder of them stays on the host, if git ignores it. */
export const bulk = (folder) => Object.fromEntries(Array.from({ length: 510 }, (_, i) => [`${folder}/${i}`, `${i}\n`]));

export class Project {
  /** `files` is { path: content }. */
  constructor(world, files = {}) {
    this.world = world;
    this.dir = world.path('project');
    fs.mkdirSync(this.dir);
    for (const [name, content] of Object.entries(files)) this.write(name, content);
  }

  path(name) {
    return path.join(this.dir, name);
  }

  write(name, content, mode) {
    this.world.write(this.path(name), content, mode);
  }

  read(name) {
    return fs.readFileSync(this.path(name), 'utf8');
  }

  has(name) {
    return Boolean(fs.lstatSync(this.path(name), { throwIfNoEntry: false }));
  }

  commit(...forced) {
    git(this.dir, ['init', '-q', '-b', 'main']);
    git(this.dir, ['add', '-A']);
    if (forced.length) git(this.dir, ['add', '-f', ...forced]);
    git(this.dir, ['commit', '-q', '-m', 'first']);
    return this;
  }

  git(...args) {
    return git(this.dir, args);
  }

  /** Replaces one whole line of a file. */
  edit(name, from, to) {
    this.write(name, this.read(name).replace(new RegExp(`^${from}$`, 'm'), to));
  }

  /** Makes the sandbox "box" and runs a script in it. */
  async open(script = ':') {
    await this.world.ok(['create', '--project', this.dir, 'box']);
    await this.sh(script);
    return this;
  }

  sh(script) {
    return this.world.ok(['exec', 'box', '--', 'bash', '-e'], { input: script });
  }

  /** Each change as "kind path". */
  async changes(...flags) {
    const { changes } = JSON.parse(await this.world.ok(['diff', '--json', 'box', ...flags]));
    return changes.map((one) => `${one.change} ${one.path}`);
  }

  /** Reviews and applies, and returns what the apply printed. */
  async take(...paths) {
    await this.world.ok(['diff', 'box']);
    const result = await this.world.cli(['apply', 'box', ...paths]);
    if (result.status) throw new Error(result.stderr);
    return result;
  }

  /** The command must be refused and leave the host's folder as it was. */
  async refuse(args, pattern) {
    const before = tree(this.dir, { everything: true });
    await this.world.refuse(args, pattern);
    if (JSON.stringify(tree(this.dir, { everything: true })) !== JSON.stringify(before)) {
      throw new Error(`cubby ${args.join(' ')} was refused but changed the project`);
    }
  }
}
