// What the cluster alone shows of its pools. No provider is asked, and nothing is written.
import type { V1Lease, V1Node } from "@kubernetes/client-node";
import type { KubeApi } from "../kube/api.js";
import { Leases, nameOf, Nodes, SYSTEM_NAMESPACE, timeOf } from "../kube/kinds.js";
import { holderStatus } from "../kube/lease.js";
import { isReady, isUnreachable, versionOf } from "../kube/nodes.js";
import { sizeOf } from "../lifecycle/model/config.js";
import { LABEL } from "../lifecycle/model/labels.js";
import { hasAnnotation, isMaintained, type MachineRecord, type Phase } from "../lifecycle/model/machine.js";
import { isCordonedByOthers, stateOf } from "../lifecycle/model/nodeState.js";
import { type AgentPoolReport, readAgentStatus } from "../lifecycle/state/agentStatus.js";
import { type ControlData, decodeControl, wasAborted } from "../lifecycle/state/control.js";
import { decodeRecord, type RecordData, recordName } from "../lifecycle/state/record.js";
import type { RunActivity } from "../lifecycle/state/status.js";
import { messageOf } from "../support/log.js";
import { isAtVersion } from "../support/versions.js";
import { findPool, type FoundPool, listPools, machineNames, nodesByMachine } from "./pools.js";

const FORMAT = 1;
// A run renews its lease every two seconds. The rest is for a difference between its clock and ours.
const RUN_SILENT_MS = 20_000;
const AGENT_SILENT_MS = 60_000;

export interface MachineReport {
  name: string;
  node?: string;
  version?: string;
  revision?: string;
  zone?: string;
  /** `Ready`, `NotReady`, `Unreachable`, `NoNode`, or a condition such as `DiskPressure`. */
  health: string;
  phase: Phase | "draining";
  /** Whether its version or revision is not the one last applied. */
  outdated: boolean;
  cordoned: boolean;
  maintenance: boolean;
  replace: boolean;
  waitsFor?: string;
}

export interface Rollout {
  state:
    "complete" | "running" | "deferred" | "staged" | "stopped" | "aborted" | "interrupted" | "failed" | "rolledBack";
  message?: string;
  /** When the next window opens, in ISO 8601. */
  until?: string;
}

export interface PoolReport extends Pick<FoundPool, "name" | "owner" | "urn" | "stack"> {
  /** The wanted size, version and revision are absent until this release of Muster has updated the pool. */
  size?: number;
  autoscaling?: { min: number; max: number };
  version?: string;
  revision?: string;
  ready: number;
  paused: boolean;
  rollout: Rollout;
  agent?: AgentPoolReport;
  machines: MachineReport[];
}

export interface StatusReport {
  format: number;
  pools: PoolReport[];
  /** Why some pools could not be read. */
  errors: string[];
}

export async function readStatus(api: KubeApi, wanted?: string): Promise<StatusReport> {
  const labelSelector = LABEL.pool;
  const [pools, nodes, leases, agent] = await Promise.all([
    wanted === undefined ? listPools(api) : findPool(api, wanted).then((pool) => [pool]),
    api.list(Nodes, { labelSelector }),
    api.list(Leases, { namespace: SYSTEM_NAMESPACE, labelSelector }),
    readAgentStatus(api),
  ]);
  const now = api.options.clock.now();
  const isHeld = (lease: V1Lease) => now - (timeOf(lease.spec?.renewTime) ?? 0) < RUN_SILENT_MS;
  const report: StatusReport = { format: FORMAT, pools: [], errors: [] };
  for (const pool of pools) {
    const lease = leases.items.find((lease) => nameOf(lease) === recordName(pool.owner) && isHeld(lease));
    const isWatched = agent && now - (agent.renewedAt ?? 0) < AGENT_SILENT_MS;
    try {
      report.pools.push({
        ...reportPool(pool, nodes.items, lease),
        agent: isWatched ? agent.pools[pool.owner] : undefined,
      });
    } catch (error) {
      report.errors.push(messageOf(error));
    }
  }
  return report;
}

function reportPool(pool: FoundPool, allNodes: V1Node[], lease: V1Lease | undefined): PoolReport {
  const { name, owner, urn, stack } = pool;
  const record = decodeRecord(pool.record);
  const control = decodeControl(pool.control);
  const { wanted } = record;
  const nodes = nodesByMachine(allNodes, owner);
  const machines = machineNames(record, nodes).map((machine) =>
    reportMachine(machine, record.machines[machine], nodes.get(machine), wanted),
  );
  const rollout = rolloutOf(record, control, lease, machines);
  const paused = control.paused !== undefined;
  const activity = lease && (JSON.parse(holderStatus(lease) ?? "{}") as Partial<RunActivity>).machines;
  const isRemoved = ({ name }: MachineReport) =>
    !!control.removals && control.removals[name] === record.machines[name]?.requestedAt;
  return {
    ...{ name, owner, urn, stack },
    size: record.unfinished === "delete" ? 0 : wanted && sizeOf(wanted, control.sizes),
    ...{ autoscaling: wanted?.autoscaling, version: wanted?.version, revision: wanted?.revision },
    ready: machines.filter(({ name, phase }) => phase === "serving" && isReady(nodes.get(name))).length,
    ...{ paused, rollout },
    machines: machines.map((machine) => ({
      ...machine,
      waitsFor:
        activity?.[machine.name] ??
        (isRemoved(machine) ? "removal, which the autoscaler asked for" : waitOf(machine, rollout, paused)),
    })),
  };
}

function reportMachine(
  name: string,
  stored: MachineRecord | undefined,
  node: V1Node | undefined,
  wanted: RecordData["wanted"],
): MachineReport {
  const { phase = "serving", revision, placement } = stored ?? {};
  const version = versionOf(node, wanted?.version) ?? stored?.version;
  const isDraining = phase === "serving" && !!node && stateOf(node).marks.includes("draining");
  return {
    ...{ name, node: node && nameOf(node), version, revision, zone: placement?.zone, health: healthOf(node) },
    phase: isDraining ? "draining" : phase,
    outdated:
      !!wanted &&
      ((!!revision && revision !== wanted.revision) || (!!version && !isAtVersion(version, wanted.version))),
    cordoned: isCordonedByOthers(node),
    maintenance: isMaintained(node),
    replace: hasAnnotation(node, "muster/replace"),
  };
}

function healthOf(node: V1Node | undefined): string {
  if (!isReady(node)) return !node ? "NoNode" : isUnreachable(node) ? "Unreachable" : "NotReady";
  const isBad = ({ type, status }: { type: string; status: string }) =>
    status === "True" && /Pressure$|^NetworkUnavailable$/.test(type);
  return node?.status?.conditions?.find(isBad)?.type ?? "Ready";
}

function rolloutOf(
  record: RecordData,
  control: ControlData,
  lease: V1Lease | undefined,
  machines: MachineReport[],
): Rollout {
  const { outcome, unfinished, rollingBack, wanted } = record;
  if (lease) {
    const what = unfinished === "delete" ? "deleting the pool" : rollingBack ? "rolling back" : "at work";
    return { state: "running", message: `${lease.spec?.holderIdentity} is ${what}.` };
  }
  const again =
    unfinished === "delete" ? "The pool's delete did not finish. Run it again." : "Run pulumi up to continue.";
  if (outcome?.result === "failed" || outcome?.result === "rolledBack")
    return { state: outcome.result, message: outcome.message };
  if (wasAborted(control, record)) return { state: "aborted", message: again };
  if (outcome) {
    const until = outcome.until === undefined ? undefined : new Date(outcome.until).toISOString();
    return { state: outcome.result, message: outcome.message, until };
  }
  if (unfinished || rollingBack) return { state: "interrupted", message: again };
  const isStaged = machines.some(({ outdated }) => outdated) && (wanted?.holdBack ?? 0) > 0;
  return isStaged
    ? { state: "staged", message: `rollout.holdBack is ${wanted?.holdBack}. Lower it to continue.` }
    : { state: "complete" };
}

/** For a machine that no run is working on. */
function waitOf(machine: MachineReport, { state, until }: Rollout, paused: boolean): string | undefined {
  const { phase, outdated, replace, maintenance, cordoned, health } = machine;
  if (maintenance) return "muster release";
  const isDue = outdated || replace;
  const next = state === "running" ? "its turn" : "the next run";
  if (phase !== "serving") return next;
  if (!isDue) return cordoned ? "kubectl uncordon" : health === "Ready" ? undefined : "recovery or repair";
  if (paused) return "muster resume";
  if (until) return `the window at ${until}`;
  return state === "staged" && !replace ? "a lower rollout.holdBack" : next;
}
