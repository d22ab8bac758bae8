// The hosts of a fixed inventory that are no machine of the pool, and cannot be joined since they have a kubelet.
import type { V1Node } from "@kubernetes/client-node";
import { InputError } from "../../inputs/parse.js";
import { nameOf } from "../../kube/kinds.js";
import { isReporting, versionOf } from "../../kube/nodes.js";
import type { JoinedHost } from "../../providers/contract.js";
import { abridged } from "../../support/log.js";
import { isAtVersion, minorsAhead } from "../../support/versions.js";
import type { PoolConfig } from "../model/config.js";
import { isControlPlane, LABEL } from "../model/labels.js";
import { isAdopted, type TrackedMachine } from "../model/machine.js";
import { taintKey } from "../model/nodeState.js";
import { lacksPatch } from "../model/patch.js";
import { callProvider, READ_TIMEOUT_MS } from "../model/providerCall.js";
import { providerKeyOf } from "../model/providerConfig.js";
import type { PoolSpec } from "../model/spec.js";
import { evictingTaints } from "../model/taints.js";
import type { Step } from "../plan/types.js";
import { nameOfForeign, trackForeign } from "./foreignNodes.js";
import { type HostVerdict, type Pool, sizeOfPool } from "./poolState.js";

export async function inspectHosts({ config, services, state }: Pool): Promise<void> {
  const { provider } = state.current;
  if (!provider.joinedHosts) return;
  // A host whose release was interrupted is about to be free.
  const isFree = (machine?: TrackedMachine) => !machine || (isAdopted(machine) && !machine.observed.listed);
  const names = state.template.traits.names?.filter((name) => isFree(state.machines.get(name))) ?? [];
  if (names.length === 0) return;
  const hosts = await callProvider(services, READ_TIMEOUT_MS, async (signal) => provider.joinedHosts?.(names, signal));
  const hostOfNode = new Map<string | undefined, string>();
  for (const host of hosts ?? []) {
    const judged = judgeHost(config, host, state.nodes.all());
    const earlier = judged.nodeName && hostOfNode.get(judged.nodeName);
    const verdict: HostVerdict = earlier ? { refusal: `it is the same host as ${earlier}` } : judged;
    if (!earlier) hostOfNode.set(judged.nodeName, host.name);
    state.joinedHosts.set(host.name, verdict);
    const node = verdict.followUp && state.nodes.get(verdict.nodeName ?? "");
    if (node) state.machines.addName(trackForeign(state, node));
  }
}

// A boot id is new at each boot, so only the kubelet that runs on this very host can have reported it.
function judgeHost(config: PoolConfig, host: JoinedHost, nodes: V1Node[]): HostVerdict {
  if ("failure" in host) return { refusal: host.failure, isInDoubt: true };
  if ("heldAs" in host) return { refusal: `a pool holds it already, as ${host.heldAs}` };
  const own = nodes.filter((node) => {
    const { bootID, machineID } = node.status?.nodeInfo ?? {};
    return isReporting(node) && bootID === host.bootId && machineID === host.machineId;
  });
  const [node] = own;
  if (host.isControlPlane || own.some(isControlPlane)) return { refusal: "it is a control-plane host" };
  if (!node) return { refusal: "it belongs to another cluster, or its kubelet does not post node status to this one" };
  if (own.length > 1) return { refusal: `the Nodes ${abridged(own.map(nameOf))} all report its boot id` };
  if (node.metadata?.labels?.[LABEL.pool]) return { refusal: `its Node ${nameOf(node)} belongs to another pool` };
  return judgeNodeOfHost(config, node);
}

export function judgeNodeOfHost({ spec }: PoolConfig, node: V1Node): HostVerdict {
  const nodeName = nameOf(node);
  const version = versionOf(node, spec.version) ?? "";
  const isCurrent = isAtVersion(version, spec.version);
  if (!isCurrent && spec.rollout.strategy !== "inPlace") {
    return { nodeName, refusal: `its kubelet is at ${version}; set version to that, or rollout.strategy to inPlace` };
  }
  return { nodeName, followUp: followUpOf(spec, node, isCurrent ? undefined : version) };
}

function followUpOf(spec: PoolSpec, node: V1Node, oldVersion: string | undefined): Step | undefined {
  const taints = evictingTaints(spec, node).map(taintKey);
  const [first, ...more] = [
    oldVersion !== undefined &&
      ({ action: "upgrade", cause: "version", what: `version ${oldVersion} → ${spec.version}` } as const),
    lacksPatch(node, spec.patch) && ({ action: "patch", cause: "patch", what: "the patch" } as const),
    taints.length > 0 && ({ action: "taint", cause: "taint", what: `new taint ${taints.join(", ")}` } as const),
  ].filter((due) => due !== false);
  if (!first) return undefined;
  const mayKeepPods = oldVersion !== undefined && more.length === 0 && minorsAhead(spec.version, oldVersion) === 0;
  const reason = `${[first, ...more].map(({ what }) => what).join(", and ")}, once it is adopted`;
  const { action, cause } = first;
  return { action, cause, reason, name: nameOfForeign(node), drain: mayKeepPods ? "ifServiceAtRisk" : true };
}

function refusals({ state }: Pick<Pool, "state">): [string, HostVerdict][] {
  return [...state.joinedHosts].filter(([name, { refusal }]) => refusal && !state.machines.get(name));
}

export function describeRefusedHosts(pool: Pick<Pool, "state">): string | undefined {
  const lines = refusals(pool).map(([name, { refusal }]) => `${name}: ${refusal}`);
  return lines.length > 0 ? `These hosts cannot be adopted:\n  ${abridged(lines, 10, "\n  ")}` : undefined;
}

/** A refused host is an error when the list is new or the pool needs it. As a spare it must not keep `up` from repairing. */
export function requireUsableHosts(pool: Pool): void {
  const { config, state } = pool;
  const { providerStore, settings } = config;
  const refused = refusals(pool);
  if (refused.length === 0) return;
  const hosts = state.template.traits.names?.length ?? Infinity;
  const isNew = state.current.id !== providerStore.current && refused.some(([, { isInDoubt }]) => !isInDoubt);
  if (!isNew && hosts - refused.length >= sizeOfPool(pool)) return;
  const reason = `${describeRefusedHosts(pool)}\nNothing was changed. Fix them, or take them off the list`;
  throw new InputError([{ property: `machine.${providerKeyOf(settings)}`, reason }]);
}
