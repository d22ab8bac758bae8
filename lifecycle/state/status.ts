import { nameOf } from "../../kube/kinds.js";
import { versionOf } from "../../kube/nodes.js";
import type { Health } from "../../providers/contract.js";
import type { TrackedMachine } from "../model/machine.js";
import type { MachineSet } from "./machineSet.js";

/** One entry of the `machines` output. */
export interface MachineStatus {
  name: string;
  nodeName?: string;
  providerId?: string;
  addresses: string[];
  zone?: string;
  version?: string;
  revision: string;
  health: Health;
}

export function statusOf(machines: MachineSet): MachineStatus[] {
  return machines
    .all()
    .filter(({ stored, observed }) => observed.listed || stored.phase !== "deleting")
    .map(machineStatus)
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

function machineStatus({ name, stored, observed: { info, node, health } }: TrackedMachine): MachineStatus {
  const nodeAddresses = node?.status?.addresses
    ?.filter(({ type }) => type.endsWith("IP"))
    .map(({ address }) => address);
  return {
    name,
    nodeName: node ? nameOf(node) : info?.nodeName,
    providerId: info?.providerId ?? node?.spec?.providerID,
    addresses: info?.addresses?.length ? info.addresses : (nodeAddresses ?? []),
    zone: info?.placement?.zone ?? stored.placement?.zone,
    version: versionOf(node),
    revision: stored.revision,
    health,
  };
}
