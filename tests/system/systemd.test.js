// cubby on the host that most people have: Debian 12's own kernel, systemd and cgroup v2.
// One virtual machine runs every case in guest/cases.sh, and the tests here judge what they printed.
import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';
import { runInDebian } from './vm.js';

describe('Debian with systemd', { timeout: 3_000_000 }, () => {
  let results;
  before(async () => {
    results = await runInDebian();
  });

  /** What a case printed, as NAME=VALUE lines. */
  function facts(name) {
    assert.ok(name in results, `${name} did not run`);
    return Object.fromEntries([...results[name].matchAll(/^(\w+)=(.*)$/gm)].map((match) => match.slice(1)));
  }

  function expect(name, wanted) {
    const found = facts(name);
    for (const [key, value] of Object.entries(wanted)) {
      const check = value instanceof RegExp ? assert.match : assert.equal;
      check(found[key] ?? '', value, `${key} should be ${value}:\n${results[name]}`);
    }
  }

  const SCOPES = {
    user: /^\/user\.slice\/user-1000\.slice\/user@1000\.service\/app\.slice\/cubby-\w+\.scope\/cubby\.self$/,
    root: /^\/system\.slice\/cubby-\w+\.scope\/cubby\.self$/,
  };

  for (const [who, scope] of Object.entries(SCOPES)) {
    test(`${who}: doctor finds every protection, with limits by cgroup`, () => {
      expect(`${who} doctor`, { started_in: /session-\w+\.scope$/, status: '0' });
      const { checks } = JSON.parse(facts(`${who} doctor`).report);
      for (const limit of ['memory limit', 'process limit', 'CPU limit'])
        assert.equal(checks.find((check) => check.protection === limit).detail, 'cgroup', limit);
    });

    test(`${who}: a sandbox outlives its front end, in a delegated scope`, () =>
      expect(`${who} limits`, { keeper_in: scope, memory_max: `${64 << 20}`, cpu_max: '25000 100000', scope_pids_max: 'max' }));

    test(`${who}: limits bite, also after a reload, and the sandbox survives them`, () =>
      expect(`${who} limits`, {
        small_status: '0', big_status: '137', big_said: /memory/, oom_kills: /^[1-9]/,
        forks_said: /process/, throttled: /^[1-9]/, survivor: 'alive', scope_state: 'active',
      }));

    test(`${who}: a server has one scope, says only protocol, and leaves nothing when killed`, () => {
      expect(`${who} server`, { scopes: '1', boxes: '2', left: '' });
      const replies = JSON.parse(facts(`${who} server`).replies);
      assert.deepEqual(replies.map((reply) => reply.id).sort(), [1, 2, 3]);
      for (const { result } of replies) assert.ok(result && !result.isError, JSON.stringify(result));
    });

    test(`${who}: grants, restarts and a state directory on tmpfs or an overlay work on this kernel`, () =>
      expect(`${who} files`, {
        granted: 'private', write_status: /^[1-9]/, kept: 'kept',
        // Removing a folder of the image takes an extended attribute, which tmpfs lacks before 6.6.
        on_disk: 'changed, remade', on_tmpfs: 'changed', on_overlay: 'changed',
      }));

    test(`${who}: the scope is ready for a sandbox whose project was read meanwhile`, () =>
      expect(`${who} project`, { with_1: '1 ', with_10: '10 ', with_100: '100 ', with_400: '400 ' }));

    test(`${who}: no cgroup is left`, () => expect(`${who} leftovers`, { left: '' }));
  }

  test('a delegated service is used as it is, even where clone3 is refused', () => {
    for (const name of ['delegated', 'delegated_without_clone3'])
      expect(`system ${name}`, { cubby_in: /^\/system\.slice\/run-\w+\.service\/cubby\.self$/, box_in: /\.service\/cubby-\w+$/ });
  });

  test('a service that was not delegated is not divided', () =>
    expect('system undelegated', { cubby_in: SCOPES.root, box_in: /\.scope\/cubby-\w+$/ }));

  test('cubby does not leave a unit that has a limit of its own', () =>
    expect('system capped', { cubby_in: /^\/system\.slice\/run-\w+\.service$/, box_in: /\.service$/ }));

  for (const [engine, unmask] of [['docker', 'systempaths=unconfined'], ['podman', 'unmask=/proc/*']])
    test(`in a default ${engine} container, the settings that cubby names are enough, and each is needed`, () =>
      expect(`system ${engine}`, {
        default_status: '125', default_said: /^cubby: cannot start the sandbox/,
        asked: `seccomp=unconfined apparmor=unconfined ${unmask}`, as_root: 'ran ', as_user: 'ran ',
        without_0: /`--security-opt seccomp=unconfined`/,
        without_1: /`--security-opt apparmor=unconfined`/,
        without_2: /cannot mount proc.*`--security-opt '?(systempaths|unmask)=\S+`/,
      }));

  test('rootless Podman gives a sandbox its users and limits, and no network', () =>
    expect('mapped rootless_podman', { root_is: '1001', cards: 'lo', user: '1000 0 ', big_said: /memory limit of 64 MiB/, left: 'none' }));

  test('with no user manager, or one that hangs, memory is watched', () => {
    for (const name of ['no_manager', 'hung_manager'])
      expect(`system ${name}`, { output: 'hello', big_said: /memory/, cgroups: '0' });
  });
});
