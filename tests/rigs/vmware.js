// A stand-in for VMware Workstation: vmware/vmrun, whose VMs are namespaces over the suite's root
// file system. With TEST_VMWARE=real it is this machine's own, as CUBBY_VMWARE_* and CUBBY_IMAGE say.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { startEnclosure, until } from './engine.js';
import { suiteImage } from './images.js';

const beside = (file) => fileURLToPath(new URL(`vmware/${file}`, import.meta.url));
const FEATURES = ['stdio', 'checkpoints'];
export const PASSWORD = 'guest "pass" word';

/** A base VM with all that a sandbox must not have. */
const BASE_VMX = `.encoding = "UTF-8"
displayName = "base"
memsize = "4096"
numvcpus = "2"
scsi0:0.present = "TRUE"
scsi0:0.fileName = "disk.vmdk"
sata0:1.present = "TRUE"
sata0:1.deviceType = "cdrom-raw"
ethernet0.present = "TRUE"
ethernet0.connectionType = "bridged"
ethernet0.virtualDev = "vmxnet3"
Ethernet3.present = "TRUE"
sharedFolder.maxNum = "1"
sharedFolder0.present = "TRUE"
sharedFolder0.hostPath = "/home"
HGFS.mapRootShare = "TRUE"
isolation.tools.copy.disable = "FALSE"
usb.present = "TRUE"
usb_xhci.present = "TRUE"
sound.present = "TRUE"
serial1.present = "TRUE"
RemoteDisplay.vnc.enabled = "TRUE"
`;

function startReal() {
  const given = Object.entries(process.env).filter(([name]) => /^(CUBBY_VMWARE_.*|CUBBY_IMAGE|PATH)$/.test(name));
  return { env: { ...Object.fromEntries(given), CUBBY_BACKEND: 'vmware' }, features: FEATURES, info: { real: true }, stop() {} };
}

/** A layer in which `sudo -n` makes anybody root. */
function makeSudoLayer(folder, root) {
  fs.mkdirSync(`${folder}/usr/bin`, { recursive: true });
  fs.copyFileSync(`${root}/usr/bin/setpriv`, `${folder}/usr/bin/as-root`);
  fs.chmodSync(`${folder}/usr/bin/as-root`, 0o4755);
  fs.writeFileSync(`${folder}/usr/bin/sudo`, '#!/bin/sh\nshift\nexec as-root --reuid=0 --regid=0 --clear-groups "$@"\n', { mode: 0o755 });
  return folder;
}

function makeBase(folder) {
  const root = execFileSync('sh', [beside('unpack.sh'), suiteImage()], { encoding: 'utf8' }).trim();
  const snapshots = {
    suite: { layers: [root] },
    'With Sudo': { layers: [makeSudoLayer(`${folder}/sudo`, root), root] },
    live: { layers: [root], on: true },
  };
  fs.writeFileSync(`${folder}/disks.json`, JSON.stringify({ layers: [root], snapshots }));
  fs.writeFileSync(`${folder}/base.vmx`, BASE_VMX);
  return `${folder}/base.vmx`;
}

/** Where the VMs' cgroups go, as CONTROLLER:FOLDER, with no controller for version 2. */
function cgroupParents(cgroups) {
  const limits = { memory: 'memory.limit_in_bytes', pids: 'pids.max' };
  const unified = cgroups.find((folder) => fs.existsSync(`${folder}/memory.max`));
  if (!unified) return Object.entries(limits).map(([name, file]) => `${name}:${cgroups.find((folder) => fs.existsSync(`${folder}/${file}`))}`);
  // A cgroup with processes cannot pass controllers on.
  fs.mkdirSync(`${unified}/rig`);
  for (const pid of fs.readFileSync(`${unified}/cgroup.procs`, 'utf8').match(/\d+/g) ?? []) fs.writeFileSync(`${unified}/rig/cgroup.procs`, pid);
  fs.writeFileSync(`${unified}/cgroup.subtree_control`, '+memory +pids');
  return [`:${unified}`];
}

export async function start() {
  if (process.env.TEST_VMWARE === 'real') return startReal();
  // Only its folder and its cgroups are used: stop() ends whatever is in them.
  const { dir, cgroups, stop } = await startEnclosure('vmware');
  try {
    const env = {
      PATH: `${beside('')}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin`,
      CUBBY_BACKEND: 'vmware',
      CUBBY_VMWARE_VMX: makeBase(dir),
      CUBBY_VMWARE_USER: 'root',
      CUBBY_VMWARE_PASSWORD: PASSWORD,
      VMWARE_RIG_PASSWORD: PASSWORD,
      VMWARE_RIG_CGROUPS: cgroupParents(cgroups).join(' '),
    };
    return { env, features: [...FEATURES, 'restart-keeps-files'], info: {}, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

export function enter(world) {
  world.env.VMWARE_RIG_HOME = world.path('vmrun');
  world.env.CUBBY_VMWARE_CLONES_DIR = world.path('clones');
  for (const folder of ['vmrun/running', 'clones']) fs.mkdirSync(world.path(folder), { recursive: true });
}

/** From now on: see vmware/commands.py. */
export function setFaults(world, faults) {
  fs.renameSync(world.write('vmrun/faults.new', JSON.stringify(faults)), world.path('vmrun/faults.json'));
}

export const clonesOf = (world) => fs.readdirSync(world.path('clones')).filter((name) => name.startsWith('cubby-'));

/** The stand-in's running VMs, as { vmx, pid, init }. */
export function machinesOf(world) {
  const folder = world.path('vmrun/running');
  return fs.readdirSync(folder).filter((name) => name.endsWith('.json')).flatMap((name) => {
    try {
      return [JSON.parse(fs.readFileSync(path.join(folder, name)))];
    } catch {
      return [];
    }
  });
}

export async function leave(world) {
  try {
    await until(() => !clonesOf(world).length, 'every clone to be deleted', 30_000);
    assert.deepEqual(machinesOf(world), []);
  } finally {
    for (const { pid } of machinesOf(world)) spawnSync('kill', ['-USR1', `${pid}`]);
  }
}
