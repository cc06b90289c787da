// The desktop on the host's own programs. backends/docker-desktop.test.js shares most of this.
import { desktopTests, look } from '../lib/desktop.js';
import { assert, eventually, test } from '../lib/world.js';

desktopTests();

test('programs that all come before the display are let in, also from the command line', async (world) => {
  await world.ok(['create', '--gui', 'view', '--screen', '800x600', 'screened']);
  const output = await world.ok(['exec', 'screened', '--', 'sh', '-c', 'for i in 1 2 3 4 5 6; do xdpyinfo | grep -o "800x600 pixels" & done; wait']);
  assert.equal(output, '800x600 pixels\n'.repeat(6));
});

test('a screenshot waits for the screen to settle, but not for ever', async (world) => {
  const box = await (await world.mcp(['--gui', 'view'])).create();
  await box.call('sandbox_start', { command: 'xterm -bg "#0000ff" -e "while sleep 0.02; do date +%N; done"' });
  await eventually(async () => (await look(box)).find('0000ff'), 'the terminal');
  await eventually(async () => {
    const began = Date.now();
    assert.ok((await look(box)).find('0000ff'));
    return Date.now() - began >= 2000;
  }, 'a screenshot that waits its longest');
});

test('a cancelled drag lets go of the button, and calls at once do not mix their keys', async (world) => {
  const box = await (await world.mcp(['--gui', 'control'])).create();
  await box.call('sandbox_start', { command: 'xev -geometry 600x400+0+0 -event button -event keyboard > events' });
  await eventually(async () => (await look(box)).find('ffffff'), 'the window');
  const count = async (what) => +(await box.run(`grep -c ${what} events`)).stdout;
  await eventually(async () => {
    const before = await count('ButtonPress'), abort = new AbortController();
    let ended = false;
    const drag = box.raw('sandbox_drag', { from_x: 100, from_y: 100, to_x: 300, to_y: 300 }, { signal: abort.signal })
      .then(() => { ended = true; }, () => {});
    await eventually(async () => await count('ButtonPress') > before, 'the press');
    abort.abort();
    await drag;
    await eventually(async () => await count('ButtonRelease') === before + 1, 'the release');
    return !ended;
  }, 'a drag that is cancelled in time');

  await Promise.all(['a', 'b', 'c'].map((letter) => box.call('sandbox_type', { text: letter.repeat(1200) })));
  await eventually(async () => await count('KeyRelease') === 3600, 'the keys');
  assert.equal(await box.sh("grep -o 'keysym [^)]*' events | uniq | wc -l"), '3\n');
});

test('spare keys are not reassigned under a terminal, however quickly they could be', async (world) => {
  const box = await (await world.mcp(['--gui', 'control'])).create();
  await box.call('sandbox_start', { command: 'xterm -bg "#0000ff" -e "stty raw -echo; echo > raw; exec cat > typed"' });
  await eventually(async () => (await look(box)).find('0000ff') && (await box.run('cat raw')).stdout, 'the terminal');
  const typed = async () => (await box.run('cat typed', { max_output_bytes: 100_000 })).stdout;
  await box.call('sandbox_type', { text: 'a' });
  await eventually(typed, 'the focus');
  await box.sh('kill -STOP $(pidof openbox)'); // It is slow to follow each change, which hides a race.
  const text = Array.from({ length: 10_000 }, (_, at) => String.fromCodePoint(0x4e00 + at)).join('');
  await box.call('sandbox_type', { text }, { timeout: 300_000 });
  await eventually(async () => (await typed()).length > text.length, 'the keys');
  assert.equal(await typed(), `a${text}`);
});

test('a key waits for a window manager that is busy', async (world) => {
  const box = await (await world.mcp(['--gui', 'control'])).create();
  await look(box);
  await box.call('sandbox_start', { command: 'cp /bin/sh openbox; ./openbox -c "echo > busy; sleep 4 && rm busy & while [ -e busy ]; do :; done"' });
  await eventually(async () => (await box.run('cat busy')).stdout, 'the work to begin');
  await box.call('sandbox_key', { keys: 'alt+F4' });
  assert.equal(await box.sh('ls'), 'openbox\n');
});

test('without a window manager there is a note with the fix', async (world) => {
  const box = await (await world.mcp(['--gui', 'view', '--env', 'PATH=/workspace/bin'])).create();
  await box.call('sandbox_run', { args: ['/bin/sh', '-c', 'PATH=/usr/bin; mkdir bin; cd /usr/bin; ln -s $PWD/sh $PWD/mkdir $PWD/chmod $PWD/Xtigervnc /workspace/bin'] });
  assert.match((await box.call('sandbox_screenshot')).notes[0], /no window manager.*apt-get install -y .*openbox/);
});

test('a screenshot shows what has changed beneath a pointer that stands still', async (world) => {
  const box = await (await world.mcp(['--gui', 'view'])).create();
  await box.sh('mkfifo say');
  await box.call('sandbox_start', { command: 'xterm -bg "#0000ff" -xrm "*pointerColorBackground: gray" -geometry 160x50+0+0 -e "cat say; echo > said; sleep 999"' });
  await eventually(async () => (await look(box)).at(630, 400) === '0000ff', 'the terminal');
  await look(box);
  await box.sh(String.raw`printf '\033]11;#00ff00\007' > say; until [ -e said ]; do sleep 0.05; done; sleep 0.5`);
  await eventually(async () => (await look(box)).at(630, 400) === '00ff00', 'the new colour');
  await eventually(async () => !(await look(box)).find('0000ff'), 'the old colour to go');
});
