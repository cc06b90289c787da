import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { assert, contract, eventually, isRoot, test } from '../lib/world.js';

const host = (world, script) => execFileSync('bash', ['-ec', script], { cwd: world.transfer, encoding: 'utf8' });
const TREE = `mkdir -p tree/sub tree/empty; cd tree; echo data > sub/file; echo x > run; chmod 755 run; echo x > suid; chmod 4755 suid
  ln -s sub/file inside; ln -s ../run sub/up; ln -s . dot; mkfifo fifo
  ln -s /etc/passwd absolute; ln -s ../../x sub/outside; ln -s dot/.. sneaky`;
const DESCRIBE = "find . -mindepth 1 -printf '%P %y %m %l\\n' | LC_ALL=C sort";
const KEPT = 'dot l 777 .\nempty d 755 \ninside l 777 sub/file\nrun f 755 \nsub d 755 \nsub/file f 644 \nsub/up l 777 ../run\nsuid f 755 \n';

contract('a folder keeps its executable bits and inner links, and loses what is dangerous', async (world) => {
  process.umask(0o022);
  const box = await (await world.mcp()).create();
  host(world, TREE);
  const copied = await box.call('sandbox_copy_in', { host_path: 'tree', guest_path: 'new/in' });
  assert.deepEqual([copied.files, copied.bytes, copied.skipped], [6, 9, 5]);
  assert.equal(await box.sh(`cd new/in; ${DESCRIBE}`), KEPT);
  await box.sh(TREE);
  assert.equal((await box.call('sandbox_copy_out', { guest_path: 'tree', host_path: 'new/out' })).skipped, 5);
  assert.equal(host(world, `cd new/out; ${DESCRIBE}`), KEPT);
});

test('a folder merges, and a file goes inside a folder', async (world) => {
  const box = await (await world.mcp()).create();
  host(world, 'mkdir out; echo old > out/a; echo mine > out/b');
  await box.sh('mkdir d; echo new > d/a; echo c > c');
  await box.call('sandbox_copy_out', { guest_path: 'd', host_path: `${world.transfer}/out` });
  await box.call('sandbox_copy_out', { guest_path: 'c', host_path: 'out' });
  await box.call('sandbox_copy_out', { guest_path: 'c', host_path: 'fresh/' });
  assert.equal(host(world, 'cat out/* fresh/c; ls -A | xargs'), 'new\nmine\nc\nc\nfresh out\n');
  await box.call('sandbox_copy_in', { host_path: 'out', guest_path: '.' });
  await box.call('sandbox_copy_in', { host_path: 'out/b', guest_path: '/tmp' });
  assert.equal(await box.sh('cat a b /tmp/b; ls -A | xargs'), 'new\nmine\nmine\na b c d\n');
});

test('no path or link leads out of the transfer folder', async (world) => {
  const box = await (await world.mcp()).create();
  const secret = world.write('outside/secret', 'secret');
  host(world, `ln -s ${secret} file; ln -s ../outside folder; mkdir dest; ln -s ${secret} dest/a; ln -s ../../outside dest/sub
    echo fine > real; ln -s real alias`);
  await box.sh('mkdir -p d/sub; echo evil | tee a d/a d/sub/secret');
  for (const host_path of [secret, '../outside/secret', 'file', 'folder/secret', 'folder', `${world.transfer}/../outside/secret`]) {
    await box.refuse('sandbox_copy_in', { host_path, guest_path: 'stolen' }, /^denied: .*transfer folder/);
    await box.refuse('sandbox_copy_out', { host_path, guest_path: 'a' }, /^denied: .*transfer folder/);
  }
  await box.refuse('sandbox_copy_out', { host_path: '../new/x', guest_path: 'a' }, /^denied: /);
  await box.refuse('sandbox_copy_out', { host_path: 'dest', guest_path: 'd' }, /^already_exists: .*'sub'/);
  await box.call('sandbox_copy_out', { host_path: 'dest', guest_path: 'a' });
  assert.equal(host(world, 'cat ../outside/*; cat dest/a; test ! -e ../new'), 'secretevil\n');
  await box.call('sandbox_copy_in', { host_path: 'alias', guest_path: 'control' });
  assert.equal(await box.sh('cat control'), 'fine\n');
});

test("a sandbox's file name is escaped in a copy's failure", async (world) => {
  await world.ok(['create', 'box']);
  await world.ok(['exec', 'box', 'sh', '-c', 'mkdir d; touch "d/$0"', 'a\x1b[2J']);
  world.write('out/a\x1b[2J/file', '');
  await world.refuse(['cp', 'box:d', 'out'], /'a\\x1b\[2J' is a folder/);
});

test("a transfer folder that holds cubby's settings is refused", async (world) => {
  const box = await (await world.mcp(['--transfer-dir', world.home])).create();
  await box.refuse('sandbox_copy_out', { guest_path: '/etc/hosts', host_path: '.config/cubby/config.ini' }, /^denied: .*--transfer-dir/);
});

test('a copy that fails leaves nothing and destroys nothing', { needs: 'disk-limit' }, async (world) => {
  const box = await (await world.mcp(['--disk', '64m'])).create();
  host(world, 'mkdir -p out/z; echo old > out/a');
  const out = { guest_path: 'd', host_path: 'out' };
  await box.sh('mkdir d; echo new | tee d/a d/z');
  await box.refuse('sandbox_copy_out', out, /^already_exists: .*'z' is a folder on one side/);
  await box.sh('rm d/z; truncate -s 60M d/sparse1 d/sparse2');
  await box.refuse('sandbox_copy_out', out, /^limit_exceeded: .*disk limit of 64 MiB/);
  await box.sh('rm d/sparse*; mkdir -p d/$(printf "x/%.0s" {1..300})');
  await box.refuse('sandbox_copy_out', out, /^limit_exceeded: .*256 deep/);
  await box.refuse('sandbox_copy_out', { guest_path: 'absent', host_path: 'out/a' }, /^not_found: .*absent/);
  await box.refuse('sandbox_copy_in', { guest_path: 'x', host_path: 'absent' }, /^not_found: .*absent/);
  assert.equal(host(world, 'cat out/a; find . | sort | xargs'), 'old\n. ./out ./out/a ./out/z\n');
});

test("a copy out does not fill the host's disk", { needs: 'native' }, async (world) => {
  world.prefix = ['unshare', isRoot ? '-m' : '-rm', 'sh', '-c', `mount -t tmpfs -o size=20m none ${world.transfer} && exec "$@"`, 'sh'];
  const box = await (await world.mcp()).create();
  await box.sh('truncate -s 10M sparse');
  await box.call('sandbox_copy_out', { guest_path: 'sparse', host_path: 'first' });
  await box.refuse('sandbox_copy_out', { guest_path: 'sparse', host_path: 'second' }, /^limit_exceeded: .*can spare 9 MiB/);
});

contract('a cancelled copy leaves no partial file on either side', { needs: 'quick' }, async (world) => {
  const box = await (await world.mcp()).create();
  host(world, 'truncate -s 4G big; echo old > target');
  await box.sh('truncate -s 4G big; echo old > target');
  for (const [tool, args] of [['sandbox_copy_in', { host_path: 'big', guest_path: 'target' }],
    ['sandbox_copy_out', { guest_path: 'big', host_path: 'target' }]]) {
    const abort = new AbortController();
    await assert.rejects(box.raw(tool, args, { signal: abort.signal, onprogress: () => abort.abort() }));
  }
  await eventually(async () => await box.sh('ls -A | xargs') === 'big target\n' &&
    fs.readdirSync(world.transfer).length === 2, 'the partial files to go');
  assert.equal(await box.sh('cat target') + host(world, 'cat target'), 'old\nold\n');
});
