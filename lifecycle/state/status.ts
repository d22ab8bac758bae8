import type { Health } from "../../providers/contract.js";
import { nameOf } from "../../kube/kinds.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Pool } from "../pool/load.js";
import { versionOf } from "../../support/versions.js";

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

export function statusOf(pool: Pool): MachineStatus[] {
  return pool.roster
    .all()
    .filter(({ entry, listed }) => listed || entry.phase !== "deleting")
    .map(machineStatus)
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

function machineStatus({ name, entry, info, node, health }: TrackedMachine): MachineStatus {
  const nodeAddresses = node?.status?.addresses
    ?.filter(({ type }) => type.endsWith("IP"))
    .map(({ address }) => address);
  return {
    name,
    nodeName: node ? nameOf(node) : info?.nodeName,
    providerId: info?.providerId ?? node?.spec?.providerID,
    addresses: info?.addresses?.length ? info.addresses : (nodeAddresses ?? []),
    zone: info?.placement?.zone ?? entry.placement?.zone,
    version: versionOf(node),
    revision: entry.revision,
    health,
  };
}
