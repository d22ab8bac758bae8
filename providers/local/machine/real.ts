// A real machine is a kubelet and containerd in namespaces of their own. It ends when its first process is killed.
import { existsSync, mkdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import type { MachineInfo, MachineRequest } from "../../contract.js";
import { detachSlot, SLOTS } from "../cluster/network.js";
import { type ClusterRecord, folderOf } from "../cluster/record.js";
import { makeCgroup, removeCgroup } from "../host/cgroups.js";
import { type Daemon, pidFile, pidOf, startDaemon, stopDaemon, untilReady } from "../host/daemon.js";
import { claim, holderOf, lastLines, namesIn, removeTree, writeWhole } from "../host/files.js";
import { kubernetesProgram } from "../host/programs.js";
import { findRuntime } from "../host/requirements.js";
import { bootScript, cgroupOf } from "./bootScript.js";
import { hasCertificate, onDisk, writeDisk, writeToken } from "./disk.js";
import { SERVICES } from "./guestScripts.js";
import { forgetMachine, identityOf, machineFolder, type RealMachine, saveMachine } from "./record.js";

const LAUNCH = `exec unshare --net --mount --uts --ipc --pid --kill-child sh boot.sh "$1" 9</proc/self/ns/net`;
const RECENT_MS = 10_000;

/** The process on the host that holds the machine. */
const launcherOf = (cluster: ClusterRecord, name: string): Daemon => ({ folder: machineFolder(cluster, name), name });
/** No machine can have this name. */
export const initOf = (cluster: ClusterRecord, name: string): Daemon => ({
  ...launcherOf(cluster, name),
  name: "_init",
});

export function stateOf(cluster: ClusterRecord, name: string): MachineInfo["state"] {
  if (!pidOf(launcherOf(cluster, name))) return "stopped";
  return existsSync(onDisk(cluster, name, `${SERVICES}/booted`)) ? "running" : "creating";
}

export async function createReal(cluster: ClusterRecord, request: MachineRequest, signal: AbortSignal) {
  const kubelet = await kubernetesProgram("kubelet", request.version, signal);
  // A run that was killed may have left half a disk.
  await removeTree(machineFolder(cluster, request.name));
  const slot = claimSlot(cluster, request.name);
  try {
    await writeDisk(cluster, request, slot, kubelet);
  } catch (error) {
    await removeReal(cluster, request.name);
    throw error;
  }
  await startReal(cluster, saveMachine(cluster, { ...identityOf(request), slot }));
}

/** A machine that has not joined yet starts again with the new token, since the one it had may be gone. */
export async function adoptReal(cluster: ClusterRecord, machine: RealMachine, request: MachineRequest) {
  if (!hasCertificate(cluster, machine.name)) {
    await stopReal(cluster, machine);
    writeToken(cluster, request);
  }
  await startReal(cluster, machine);
}

export async function startReal(cluster: ClusterRecord, machine: RealMachine): Promise<void> {
  const { name } = machine;
  const launcher = launcherOf(cluster, name);
  if (pidOf(launcher)) return;
  await stopReal(cluster, machine);
  writeWhole(join(launcher.folder, "boot.sh"), bootScript(cluster, machine, findRuntime()));
  await removeTree(onDisk(cluster, name, SERVICES));
  mkdirSync(onDisk(cluster, name, SERVICES), { recursive: true });
  makeCgroup(cgroupOf(cluster, name));
  await startDaemon(launcher, ["sh", "-c", LAUNCH, "sh", pidFile(initOf(cluster, name))]);
}

export function untilBooted(cluster: ClusterRecord, name: string, signal: AbortSignal): Promise<void> {
  return untilReady([launcherOf(cluster, name)], () => stateOf(cluster, name) === "running", signal);
}

/** As if its power were cut: only the disk remains. */
export async function stopReal(cluster: ClusterRecord, { name, slot }: { name: string; slot?: number }) {
  await stopDaemon(initOf(cluster, name));
  await stopDaemon(launcherOf(cluster, name));
  // It may have written its pid file between those two calls.
  await stopDaemon(initOf(cluster, name));
  await removeCgroup(cgroupOf(cluster, name));
  if (slot) await detachSlot(cluster, slot);
}

/** Also removes what there is of a machine that never got a record. */
export async function removeReal(cluster: ClusterRecord, name: string): Promise<void> {
  const slot = slotOf(cluster, name);
  await stopReal(cluster, { name, slot });
  // Before its disk, so that half a machine is never started again.
  forgetMachine(cluster, name);
  await removeTree(machineFolder(cluster, name));
  if (slot) rmSync(slotPath(cluster, slot), { force: true });
}

/** The kubelet's last error, if it keeps exiting. */
export function kubeletFailure(cluster: ClusterRecord, name: string): string | undefined {
  const exited = statSync(onDisk(cluster, name, `${SERVICES}/kubelet.exited`), { throwIfNoEntry: false });
  if (!exited || Date.now() - exited.mtimeMs > RECENT_MS) return undefined;
  const lines = lastLines(onDisk(cluster, name, "/var/log/kubelet.log"), 50).split("\n");
  return lines.findLast((line) => /command failed|^Error:/.test(line))?.replace(/^.*?\] /, "");
}

const slotPath = (cluster: ClusterRecord, slot: number) => folderOf(cluster, "slots", String(slot));
const takenSlots = (cluster: ClusterRecord) => namesIn(folderOf(cluster, "slots")).map(Number);
const slotOf = (cluster: ClusterRecord, name: string) =>
  takenSlots(cluster).find((slot) => holderOf(slotPath(cluster, slot)) === name);

/** Counts on from the highest, so a new machine seldom has the addresses of one that just went. */
function claimSlot(cluster: ClusterRecord, name: string): number {
  const count = SLOTS.last - SLOTS.first + 1;
  const start = slotOf(cluster, name) ?? Math.max(SLOTS.first - 1, ...takenSlots(cluster)) + 1;
  for (let step = 0; step < count; step++) {
    const slot = SLOTS.first + ((start - SLOTS.first + step) % count);
    if (claim(slotPath(cluster, slot), name) === name) return slot;
  }
  throw new Error(`A LocalCluster has room for ${count} real machines. Use \`machine.local.simulated\` for more`);
}
