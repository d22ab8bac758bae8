import { randomBytes } from "node:crypto";
import { checkInputs, hasUnknowns } from "../../inputs/parse.js";
import { deployRelease } from "../../lifecycle/charts/deploy.js";
import { helmMajorVersion } from "../../lifecycle/charts/helm.js";
import { readHistory, type Revision } from "../../lifecycle/charts/history.js";
import { previewRelease } from "../../lifecycle/charts/preview.js";
import {
  checkClaim,
  HOLDER_LABEL,
  labelOf,
  type ReleaseSpec,
  sequenceOf,
  WantedRelease,
} from "../../lifecycle/charts/release.js";
import { removeRelease } from "../../lifecycle/charts/removal.js";
import { isTransient } from "../../lifecycle/kube/transport.js";
import { type Connection, isSameCluster, LOOKING_PATIENCE_MS, withCluster } from "../clusterTie.js";
import { type Operation, PartialFailure, type Properties, type ResourceHandler } from "../handler.js";
import { changedInputs } from "../hosts/serve.js";
import type { ReleaseSummary } from "./inputs.js";
import { schemaOf, specOf } from "./spec.js";

const CHECK_PATIENCE_MS = 2000;

export const handler: ResourceHandler = {
  outputKeys: ["release", "tie"],

  // The plan is told here and not in `diff`, which Pulumi does not call for a new resource.
  async check(inputs, operation, olds) {
    const failures = checkInputs(schemaOf(inputs), inputs);
    if (failures.length > 0) return failures;
    const { signal, log } = operation;
    await helmMajorVersion(signal);
    const { kubeconfig, context, ...own } = inputs;
    if (hasUnknowns(own)) {
      await checkKnownParts(own, operation);
      return [];
    }
    const plan = await withWanted(specOf(own), operation, async (wanted) => {
      const withoutCluster = () => previewRelease(wanted, undefined, [], signal);
      if (hasUnknowns([kubeconfig, context])) return withoutCluster();
      const inCluster = async (connection: Connection) => {
        const history = await readHistory(connection.api, wanted.spec);
        if (!olds) checkClaim(wanted.spec, history, claimOf(operation, "", false));
        return previewRelease(wanted, connection, history, signal);
      };
      // The same run may be about to start the cluster.
      return withCluster(inputs, operation, inCluster, CHECK_PATIENCE_MS).catch((error: unknown) => {
        if (!isTransient(error)) throw error;
        return withoutCluster();
      });
    });
    if (plan) log.info(plan);
    return [];
  },

  async diff(stored, inputs, operation) {
    if (hasUnknowns(inputs)) return { changes: true };
    const [before, spec] = [specOf(stored.inputs), specOf(inputs)];
    const changed = changedInputs(stored.inputs, inputs);
    if (labelOf(before) !== labelOf(spec)) {
      return { changes: true, replaces: changed.filter((key) => key === "namespace" || key === "bootstrap") };
    }
    const compare = async ({ api, tie }: Connection) => {
      if (!isSameCluster(stored, inputs, tie)) return { changes: true, replaces: ["kubeconfig"] };
      const history = await readHistory(api, spec);
      checkClaim(spec, history, claimOf(operation, stored.id, true));
      const isCurrent =
        history[0]?.labels[HOLDER_LABEL] === stored.id &&
        history[0].number === (stored.outputs.release as ReleaseSummary | undefined)?.revision &&
        (await withWanted(spec, operation, (wanted) => wanted.isDeployedIn(history)));
      return { changes: changed.length > 0 || !isCurrent };
    };
    return withCluster(inputs, operation, compare, LOOKING_PATIENCE_MS);
  },

  create(inputs, operation) {
    const id = randomBytes(8).toString("hex");
    const spec = specOf(inputs);
    return withCluster(inputs, operation, async (connection) => {
      try {
        return { id, outputs: await deploy(connection, spec, operation, id, false) };
      } catch (error) {
        // What could not be undone goes into the state, so that a destroy removes it.
        const api = connection.api.with({ signal: AbortSignal.timeout(1000) });
        const history = await readHistory(api, spec).catch(() => []);
        const isOurs = history.length > 0 && history.every((revision) => revision.labels[HOLDER_LABEL] === id);
        throw isOurs ? new PartialFailure(id, outputsOf(connection, spec, history[0]), error) : error;
      }
    });
  },

  read(stored, operation) {
    const spec = specOf(stored.inputs);
    const look = async (connection: Connection) => {
      if (!isSameCluster(stored, stored.inputs, connection.tie)) return undefined;
      const [latest] = await readHistory(connection.api, spec);
      return latest && outputsOf(connection, spec, latest);
    };
    return withCluster(stored.inputs, operation, look, LOOKING_PATIENCE_MS);
  },

  update: (stored, inputs, operation) =>
    withCluster(inputs, operation, (connection) => deploy(connection, specOf(inputs), operation, stored.id, true)),

  delete: (stored, operation) =>
    withCluster(stored.inputs, operation, async (connection) => {
      if (!isSameCluster(stored, stored.inputs, connection.tie)) return;
      await removeRelease(connection, specOf(stored.inputs), stored.id);
    }),
};

function claimOf({ componentUrn }: Operation, holder: string, isKnown: boolean) {
  return { sequence: sequenceOf(componentUrn), holder, isKnown };
}

async function withWanted<T>(
  spec: ReleaseSpec,
  { signal }: Operation,
  work: (wanted: WantedRelease) => Promise<T>,
): Promise<T> {
  const wanted = new WantedRelease(spec, signal);
  return work(wanted).finally(() => wanted.chart.close());
}

/** A chart cannot be rendered without all its values, but a wrong path shows already. */
async function checkKnownParts(inputs: Properties, operation: Operation): Promise<void> {
  const { name, chart, repository, valuesFiles } = inputs;
  if (chart !== undefined && !hasUnknowns([name, chart, repository, valuesFiles])) {
    await withWanted(specOf({ name, chart, repository, valuesFiles }), operation, () => Promise.resolve());
  }
  const subject = typeof name === "string" ? name : "bootstrap";
  operation.log.info(`${subject}: its objects depend on inputs that are not known yet`);
}

function deploy(connection: Connection, spec: ReleaseSpec, operation: Operation, id: string, isKnown: boolean) {
  return withWanted(spec, operation, async (wanted) =>
    outputsOf(connection, spec, await deployRelease(connection, wanted, claimOf(operation, id, isKnown))),
  );
}

function outputsOf({ tie }: Connection, { name, namespace }: ReleaseSpec, revision: Revision | undefined): Properties {
  if (!revision) return { tie };
  const { name: chart, version, appVersion } = revision.record.chart.metadata;
  const release = { name, namespace, chart, version, appVersion, revision: revision.number, status: revision.status };
  return { tie, release: release satisfies ReleaseSummary };
}
