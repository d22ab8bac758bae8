import { rmSync } from "node:fs";
import type { MachineRequest, Placement } from "../../contract.js";
import { type ClusterRecord, folderOf } from "../cluster/record.js";
import { namesIn, readJson, writeWhole } from "../host/files.js";

interface Identity {
  name: string;
  owner: string;
  revision: string;
  placement?: Placement;
  createdAt: string;
}

export interface RealMachine extends Identity {
  /** Its place in the cluster's network. */
  slot: number;
}

export interface SimulatedMachine extends Identity {
  bootedAt: string;
}

/** A machine exists for as long as its record does. */
export type MachineRecord = RealMachine | SimulatedMachine;

export const isReal = (machine: MachineRecord): machine is RealMachine => "slot" in machine;
export const providerIdOf = (cluster: ClusterRecord, name: string) => `muster-local://${cluster.id}/${name}`;

export function identityOf({ name, owner, revision, placement }: MachineRequest): Identity {
  return { name, owner, revision, placement, createdAt: new Date().toISOString() };
}

/** The labels that a machine's Node registers with. */
export function labelsOf({ join, placement }: MachineRequest): Record<string, string> {
  return { ...(placement?.zone && { "topology.kubernetes.io/zone": placement.zone }), ...join.labels };
}

/** A name becomes a path, so only a DNS label will do. */
export function machineFolder(cluster: ClusterRecord, name: string): string {
  if (!/^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(name)) {
    throw new Error(
      `${JSON.stringify(name)} is not a valid machine name; expected a DNS label such as "workers-x7k2q"`,
    );
  }
  return folderOf(cluster, "machines", name);
}

const recordPath = (cluster: ClusterRecord, name: string) => `${machineFolder(cluster, name)}.json`;

export const readMachine = (cluster: ClusterRecord, name: string) => readJson<MachineRecord>(recordPath(cluster, name));
export const forgetMachine = (cluster: ClusterRecord, name: string) =>
  rmSync(recordPath(cluster, name), { force: true });

export function saveMachine<T extends MachineRecord>(cluster: ClusterRecord, machine: T): T {
  writeWhole(recordPath(cluster, machine.name), JSON.stringify(machine));
  return machine;
}

export function allMachines(cluster: ClusterRecord): MachineRecord[] {
  const folder = folderOf(cluster, "machines");
  return namesIn(folder)
    .filter((file) => file.endsWith(".json"))
    .flatMap((file) => readJson<MachineRecord>(`${folder}/${file}`) ?? []);
}
