// The plan of a pool that the stack's state does not have. The cluster may have it all the same.
import { hasUnknowns, isRecord } from "../../inputs/parse.js";
import type { KubeApi } from "../../kube/api.js";
import { nameOf } from "../../kube/kinds.js";
import { hasStatus } from "../../kube/transport.js";
import { sizeOf } from "../../lifecycle/model/config.js";
import { LABEL } from "../../lifecycle/model/labels.js";
import { providerKeyOf } from "../../lifecycle/model/providerConfig.js";
import { isTakenOver, matchesTakeOver } from "../../lifecycle/model/takeOver.js";
import { loadPool } from "../../lifecycle/pool/load.js";
import { previewPool } from "../../lifecycle/pool/preview.js";
import { describeSteps, withoutReason } from "../../lifecycle/preview/describePlan.js";
import { emptyPlan, poolNameOf, type Preview } from "../../lifecycle/preview/poolPlan.js";
import { nodeInformer } from "../../lifecycle/state/machineSet.js";
import { isInNoState, PoolRecord, type RecordData } from "../../lifecycle/state/record.js";
import { newProviderConfigStore } from "../../lifecycle/state/sealedSettings.js";
import { abridged, messageOf, plural } from "../../support/log.js";
import type { Operation, Properties } from "../handler.js";
import { type Cluster, poolRequest, type World } from "./connect.js";
import { DeploymentPools } from "./deployment.js";
import { isOutOfReach, outOfReach, READ_RETRY_MS } from "./diff.js";
import { takeOverInputs } from "./hostInputs.js";
import { nodePoolInputs } from "./inputs.js";
import { printPreview, writePlan } from "./planOutput.js";

const MOST_HINTS = 3;

/** Without `cluster`, it is not there yet or does not answer. Without `revision`, some input is unknown. */
export async function planCreate(
  world: World,
  inputs: Properties,
  operation: Operation,
  cluster: Cluster | undefined,
  revision: string | undefined,
): Promise<void> {
  const { componentUrn } = operation;
  const inCluster = (known: Cluster) =>
    planInCluster(world, inputs, operation, known, revision).catch((error: unknown) => {
      // The same `up` may be about to make what is missing, such as the RBAC.
      if (!isOutOfReach(error) && !hasStatus(error, 403)) throw error;
      const warnings = [`Whether this pool has machines already is unknown: ${messageOf(error)}`];
      return { ...newPool(componentUrn, inputs, [outOfReach(error)]), warnings };
    });
  const preview = cluster
    ? await inCluster({ ...cluster, api: cluster.api.with({ retryTimeoutMs: READ_RETRY_MS }) })
    : newPool(componentUrn, inputs, ["kubeconfig"]);
  printPreview(operation.log, preview);
  writePlan(world, preview.plan);
}

function firstSize({ size = 1, autoscaling }: Properties): number | undefined {
  const { data } = nodePoolInputs.pick({ size: true, autoscaling: true }).safeParse({ size, autoscaling });
  return data && sizeOf(data);
}

function newPool(urn: string, inputs: Properties, unknown: string[]): Preview {
  const create = firstSize(inputs);
  const isSized = create !== undefined;
  return {
    plan: { ...emptyPlan(urn, "create"), create: create ?? 0, unknown: isSized ? unknown : [...unknown, "size"] },
    lines: isSized ? describeSteps([], create) : ["create machines, whose number is not known yet"],
    warnings: [],
  };
}

async function planInCluster(
  world: World,
  inputs: Properties,
  operation: Operation,
  cluster: Cluster,
  revision: string | undefined,
): Promise<Preview> {
  const { api, uid } = cluster;
  const { componentUrn: urn } = operation;
  const owner = await PoolRecord.ownerFor(api, uid, urn);
  const unknown = Object.keys(inputs).filter((key) => hasUnknowns(inputs[key]));
  const [{ found, plan, lines, warnings: own }, siblings] = await Promise.all([
    unknown.length === 0
      ? planFromPool(world, inputs, operation, cluster, owner)
      : planFromRecord(api, inputs, { urn, owner }, unknown),
    PoolRecord.siblingsOf(api, owner, urn),
  ]);
  const stranded = [...siblings].filter(
    ([other, data]) => isInNoState(data) && !DeploymentPools.of(operation).keeps(other),
  );
  const warnings = [...own, ...stranded.map(([, data]) => describeStranded(data))];
  if (found.length > 0) {
    const adoption = `adopt ${plural(found.length, "machine")} that this pool already has: ${abridged(found)}`;
    return { plan: { ...plan, owner, operation: "adopt" }, lines: [adoption, ...lines], warnings };
  }
  const alike = [...siblings.values()].filter((sibling) => isAlike(sibling, inputs, revision));
  const hints = alike.slice(0, MOST_HINTS).flatMap(suggestAlias);
  return { plan: { ...plan, owner, operation: "create" }, lines: [...lines, ...hints], warnings };
}

/** With the names of the machines that the pool has already. */
type Findings = Preview & { found: string[] };

async function planFromPool(
  world: World,
  inputs: Properties,
  operation: Operation,
  cluster: Cluster,
  owner: string,
): Promise<Findings> {
  const identity = { purpose: "update", owner, vault: newProviderConfigStore() } as const;
  const pool = await loadPool(await poolRequest(world, operation, cluster, inputs, identity), { watch: false });
  const found = pool.state.machines.all();
  return { ...(await previewPool(pool)), found: found.map(({ name }) => name).sort() };
}

/** No provider can be asked while its settings are unknown. */
async function planFromRecord(
  api: KubeApi,
  inputs: Properties,
  { urn, owner }: { urn: string; owner: string },
  unknown: string[],
): Promise<Findings> {
  const [record, informer] = await Promise.all([PoolRecord.read(api, owner, urn), nodeInformer(api, owner).load()]);
  const nodes = informer.all();
  const labelled = nodes.flatMap(({ metadata: { labels = {} } = {} }) =>
    labels[LABEL.pool] === owner ? (labels[LABEL.machine] ?? []) : [],
  );
  const found = [...new Set([...Object.keys(record.data.machines), ...labelled])].sort();
  const fresh = found.length === 0 ? newPool(urn, inputs, []) : undefined;
  if (fresh && !inputs.takeOver) return { ...fresh, found };

  const takeOver = hasUnknowns(inputs.takeOver) ? undefined : takeOverInputs.safeParse(inputs.takeOver).data;
  const taken = nodes.filter((node) => matchesTakeOver({ takeOver }, node) && !isTakenOver(node));
  const step = {
    action: "takeOver",
    cause: "takeOver",
    reason: "it matches takeOver.labels",
    deferred: false,
  } as const;
  const steps = taken.map((node) => ({ ...step, machine: `node/${nameOf(node)}`, fields: [], pods: [] }));
  const doubt = `the rest of the plan depends on ${unknown.join(", ")}, which is not known yet`;
  return {
    plan: { ...(fresh?.plan ?? emptyPlan(urn, "create")), steps: steps.map(withoutReason), unknown },
    lines: [...(fresh?.lines ?? []), ...describeSteps(steps, 0), doubt],
    warnings: [],
    found,
  };
}

/** A preset's new resources leave the revision unknown or change it, so the provider, version and size count too. */
function isAlike(sibling: RecordData, inputs: Properties, revision: string | undefined): boolean {
  const { holder, unfinished, machines, wanted, locations = {} } = sibling;
  if (holder === undefined || unfinished === "delete") return false;
  if (Object.values(machines).some((machine) => machine.revision === revision)) return true;
  const provider = isRecord(inputs.machine) ? providerKeyOf(inputs.machine) : undefined;
  return (
    !!wanted &&
    wanted.version === nodePoolInputs.shape.version.safeParse(inputs.version).data &&
    sizeOf(wanted) === firstSize(inputs) &&
    Object.values(locations).some((location) => location.provider === provider)
  );
}

function suggestAlias({ urn }: RecordData): string[] {
  const name = poolNameOf(urn);
  return [
    `Pool ${name} is much like this one. If this is a rename, keep its machines with the`,
    `option aliases: [{ name: ${JSON.stringify(name)} }]. To see what deleting it does: muster plan-delete ${name}`,
  ];
}

function describeStranded({ urn, machines }: RecordData): string {
  return (
    `If the program no longer has pool ${poolNameOf(urn)}, put it back for one pulumi up. Its first one did not end, so ` +
    `the state lacks it, and nothing else would delete ${abridged(Object.keys(machines))}.`
  );
}
