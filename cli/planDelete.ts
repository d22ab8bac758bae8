// Pulumi asks no provider about a delete in a preview, so its plan is made here, from the cluster alone.
import type { V1Node } from "@kubernetes/client-node";
import type { KubeApi } from "../kube/api.js";
import { nameOf, uidOf } from "../kube/kinds.js";
import { isReporting } from "../kube/nodes.js";
import { CANNOT_LIST_VOLUMES, LocalVolumes } from "../lifecycle/drain/localVolumes.js";
import { Workloads } from "../lifecycle/drain/workloads.js";
import { ADOPTED, deletedNode, hasAnnotation } from "../lifecycle/model/machine.js";
import { withHiddenLabels } from "../lifecycle/model/nodeState.js";
import { describeHarms, describeSteps, underHeading, withoutReason } from "../lifecycle/preview/describePlan.js";
import { forecast } from "../lifecycle/preview/forecast.js";
import { nodesWithout } from "../lifecycle/preview/nodesAfter.js";
import { emptyPlan, type Harms, type Preview } from "../lifecycle/preview/poolPlan.js";
import { decodeControl } from "../lifecycle/state/control.js";
import { nodeInformer } from "../lifecycle/state/machineSet.js";
import { decodeRecord, isInNoState, type RecordData } from "../lifecycle/state/record.js";
import { drainInputs } from "../resources/pool/policyInputs.js";
import { lazily } from "../support/concurrency.js";
import { findPool, machineNames, nodesByMachine } from "./pools.js";

export async function planDelete(api: KubeApi, wanted: string): Promise<Preview> {
  const pool = await findPool(api, wanted);
  const record = decodeRecord(pool.record);
  const workloads = lazily(() => Workloads.read(api, { watch: false }));
  const nodes = await nodeInformer(api, pool.owner).load();
  const volumes = await LocalVolumes.read(api, { watch: false, workloads, nodes: () => nodes.all() });
  const own = nodesByMachine(nodes.all().map(withHiddenLabels), pool.owner);
  const isAdopted = (name: string) => record.machines[name]?.adopted ?? hasAnnotation(own.get(name), ADOPTED);
  const adopted = machineNames(record, own).filter(isAdopted);
  const machines = machineNames(record, own).filter((name) => !isAdopted(name));
  for (const name of adopted) own.delete(name);
  const hosts = machines.map((name) => {
    const { nodeName = name, hostname } = record.machines[name] ?? {};
    return own.get(name) ?? deletedNode(nodeName, hostname);
  });
  const gone = new Set([...own.values()].map(nameOf));
  for (const node of own.values()) volumes.leaving.set(nameOf(node), uidOf(node));
  await volumes.refresh(hosts);
  const claims = [...new Set(hosts.flatMap((host) => volumes.claimsLostWith(host)))];

  // An earlier release did not record the drain's settings.
  const spec = { ...drainInputs.parse({}), ...record.wanted?.drain };
  const drains = [...own].map(([machine, node]) => ({ machine, node, deletes: true }));
  const after = nodesWithout(nodes.all(), gone);
  const { moving, blockers, ...foreseen } = await forecast({
    api,
    spec,
    workloads,
    drains,
    after,
    claims,
    volumes,
    deletesPool: true,
  });
  const harms = { ...foreseen.harms, ...leaksOf(record, machines, [...own.values()]) };
  const removal = { action: "remove", cause: "surplus", reason: "the pool is deleted", deferred: false } as const;
  const release = { ...removal, action: "release", reason: "it was adopted, and stays joined and running" } as const;
  const steps = [
    ...machines.map((machine) => ({ machine, ...removal, fields: [], pods: moving.get(machine) ?? [] })),
    ...adopted.map((machine) => ({ machine, ...release, fields: [], pods: [] })),
  ];
  const warnings = [
    ...describeHarms(harms, blockers),
    hosts.some((host) => volumes.claimsOn(host).length > 0) &&
      !spec.deleteLocalData &&
      "Only a destroy, or the delete of the program's last pool, loses those volumes. Any other delete fails at their machines.",
    !volumes.isComplete && CANNOT_LIST_VOLUMES,
    decodeControl(pool.control).paused !== undefined && "The pool is paused, so its delete fails until muster resume.",
  ];
  return {
    plan: { ...emptyPlan(pool.urn, "delete"), owner: pool.owner, steps: steps.map(withoutReason), harms },
    lines: steps.length > 0 ? describeSteps(steps, 0) : ["the pool has no machine"],
    warnings: warnings.filter((warning) => typeof warning === "string"),
  };
}

/** The machines that a delete could leave behind, and still succeed. */
function leaksOf(record: RecordData, machines: string[], nodes: V1Node[]): Harms {
  if (machines.length === 0) return {};
  const isBuiltIn = Object.values(record.locations ?? {}).some(({ provider }) => provider !== "custom");
  const showsWrongAccount =
    isBuiltIn || nodes.some(isReporting) || machines.some((name) => record.machines[name]?.scope);
  return {
    ...(isInNoState(record) && { notInState: machines }),
    ...(!showsWrongAccount && { unknownAccount: machines }),
  };
}

export function formatPreview({ plan, lines, warnings }: Preview): string {
  return [...underHeading(plan, lines), ...warnings.map((warning) => `warning: ${warning}`)].join("\n");
}
