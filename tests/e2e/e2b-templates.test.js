// Templates, built by E2B's own SDK.
import { Template } from 'e2b';
import { serveE2b, sh } from '../lib/e2b.js';
import { busybox, importLayers, shellIn } from '../lib/images.js';
import { assert, test } from '../lib/world.js';

test('a build copies, runs and sets things, and its sandboxes start ready', async (world) => {
  const { create, options } = await serveE2b(world);
  for (const name of ['app/main.sh', 'app/.hidden', 'a.txt', 'b.txt', 'lib/top.js', 'lib/n/mid.js', 'lib/n/m/deep.js']) world.write(`context/${name}`, name);
  const template = Template({ fileContextPath: world.path('context') }).fromBaseImage().setWorkdir('/srv/app')
    .copy('lib/**/*.js', '/opt/js').copy('app', '.').copy('*.txt', 'texts/').copy('a.txt', '/opt/deep/renamed', { mode: 0o600 })
    .setEnvs({ PATH: '/srv/app:$PATH', ODD: '"`x`" $(y) $USER' }).runCmd('echo built by $(whoami) | tee log')
    .setStartCmd('sleep 0.3; touch /tmp/up; sleep 600', 'test -f /tmp/up');
  const log = [];
  assert.equal(await Template.exists('mine', options), false);
  await Template.build(template, 'mine', { ...options, memoryMB: 512, onBuildLogs: (entry) => log.push(entry.message) })
    .catch((error) => assert.fail(`${error.message}\n${log.join('\n')}`));
  assert.ok(log.includes('built by user'), log.join('\n'));
  const box = await create({}, 'mine');
  assert.equal(await sh(box, 'echo $PWD $ODD; find . -type f | sort | xargs; stat -c "%a %U" /opt/deep/renamed; ls /tmp/up'),
    '/srv/app "`x`" $(y) user\n./.hidden ./log ./main.sh ./texts/a.txt ./texts/b.txt\n600 user\n/tmp/up\n');
  assert.equal(await sh(box, 'cd /opt/js; find * -type f | sort | xargs'), 'n/m/deep.js n/mid.js top.js\n');
  assert.equal((await box.getInfo()).memoryMB, 512);
  await assert.rejects(Template.build(Template().fromBaseImage().setStartCmd('echo broken >&2; exit 2', 'false'), 'mine', options), { message: /status 2. broken/ });

  await assert.rejects(Template.build(Template().fromTemplate('mine').runCmd('cat log; exit 4'), 'mine', options), { name: 'BuildError', message: /step 1 failed: exit status 4/ });
  await Template.build(Template().fromTemplate('mine').setUser('root').runCmd('echo again >> log'), 'mine', options);
  assert.equal(await sh(await create({}, 'mine'), 'whoami; cat log'), 'root\nbuilt by user\nagain\n');
  assert.equal(world.stored('sandboxes').filter((id) => id.startsWith('template-')).length, 1);
});

test("an image is a template, and a build on one makes another", async (world) => {
  await importLayers(world, 'small', [busybox()]);
  const { create, options } = await serveE2b(world);
  assert.equal(await (await create({}, 'small')).files.exists('/bin/busybox'), true);
  await Template.build(Template().fromImage('small').setEnvs({ A: 'b' }).runCmd('echo made > /note', { user: 'root' }), 'bigger', options)
    .catch((error) => assert.fail(error.message));
  assert.equal(await (await create({}, 'bigger')).files.read('/note'), 'made\n');
  assert.equal(await shellIn(world, 'e2b-bigger', 'cat /note; echo $A'), 'made\nb\n');
  await assert.rejects(create({}, 'absent'), /no template 'absent', and as an image: .*--allow-image/);
});
