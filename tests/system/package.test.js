// What users install: the .deb, the tarball and `meson install`, each with the source gone.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { ROOT, assert, test } from '../lib/world.js';

const sh = (world, script, env = {}) =>
  execFileSync('bash', ['-euc', script], { cwd: world.dir, encoding: 'utf8', env: { ...process.env, ...world.env, HOME: process.env.HOME, ROOT, ...env } });

test('each kind of installation runs the main job with the source gone', { timeout: 1_800_000 }, async (world) => {
  fs.chmodSync(world.dir, 0o755);
  sh(world, `mkdir source deb "moved here"
    git -c safe.directory='*' -C "$ROOT" ls-files -z | tar -c -C "$ROOT" --null -T - | tar -x -C source
    source/dev package
    meson install -C source/build-package --quiet --destdir "$PWD/meson"
    dpkg-deb -x source/build-package/out/*.deb deb
    dpkg-deb -f source/build-package/out/*.deb Depends > depends
    tar -xzf source/build-package/out/*.tar.gz -C "moved here" --strip-components 1
    rm -r source`);
  for (const prefix of ['deb/usr', 'moved here', 'meson/usr']) {
    world.program = world.path(prefix, 'bin/cubby');
    const box = await (await world.mcp()).create();
    assert.equal((await box.call('sandbox_run_code', { code: '6 * 7' })).value, '42', prefix);
    await world.refuse(['image', 'import', '/dev/null', 'empty'], /^(?![^]*reinstall)/);
  }
  for (const library of ['libjansson', 'libcurl', 'libgit2', 'libevent-extra', 'libmicrohttpd', 'libpng']) assert.match(sh(world, 'cat depends'), new RegExp(library));
  assert.ok(fs.existsSync(world.path('deb/usr/share/cubby/apparmor/cubby')));
  // It must fit in a ConfigMap, and with glibc 2.43 it is 40 KB larger than on Debian 12.
  const guestBytes = fs.statSync(world.path('deb/usr/libexec/cubby/cubby-guest')).size;
  assert.ok(guestBytes < (1024 - 48) << 10, `${guestBytes}`);
  assert.match(sh(world, 'MANWIDTH=200 man --warnings -l deb/usr/share/man/man1/cubby.1.gz 2>&1'), /^CUBBY\(1\)[^]*cubby wrap[^]*--max-sandboxes N/);
  const complete = (...words) => sh(world, `. deb/usr/share/bash-completion/completions/cubby
    COMP_WORDS=(cubby ${words.map((word) => `'${word}'`).join(' ')}); COMP_CWORD=${words.length}
    _cubby deb/usr/bin/cubby '${words.at(-1)}' || true; echo "\${COMPREPLY[@]}"`).trim();
  assert.deepEqual([complete('doc'), complete('image', 'pu'), complete('run', '--netw'), complete('run', '--network', '')],
    ['doctor', 'pull', '--network', 'none web nat']);
  sh(world, 'zsh -n deb/usr/share/zsh/vendor-completions/_cubby');
});

test('the guest and the system call filters build for arm64', (world) => {
  sh(world, `meson setup --cross-file "$ROOT/packaging/cross/arm64.ini" -Dguest_only=true -Dwerror=true arm "$ROOT"; ninja -C arm`);
  assert.match(sh(world, 'qemu-aarch64 arm/cubby-guest 2>&1 || true'), /runs inside sandboxes/);
  assert.match(sh(world, 'readelf -h arm/libfilters.a'), /AArch64/);
  const AUDIT_ARCH_AARCH64 = 0xc00000b7;
  assert.match(sh(world, 'cat arm/src/confine/filters.c'), new RegExp(`${AUDIT_ARCH_AARCH64}U`));
});
