import { randomBytes } from "node:crypto";
import { checkInputs, hasUnknowns, parseInputs } from "../../inputs/parse.js";
import { nameOf } from "../../kube/kinds.js";
import { loadKubeconfig } from "../../kube/kubeconfig.js";
import { findDrift, installMesh, type MeshRun, removeMesh } from "../../lifecycle/mesh/install.js";
import { automaticRevision, listRevisions, revisionNameOf } from "../../lifecycle/mesh/revision.js";
import { messageOf } from "../../support/log.js";
import { type Connection, isShutOut, LOOKING_RETRY_MS, withCluster } from "../clusterIdentity.js";
import { changedInputs, PartialFailure, type Properties, type ResourceHandler, type Stored } from "../handler.js";
import { guard } from "./guard.js";
import { meshRevisionInputs } from "./inputs.js";
import {
  adviceIfDestroy,
  droppedFleetResources,
  fleetOf,
  guardChange,
  guardRemoval,
  isDeclared,
  isItsCluster,
  noteDeclared,
  withDeclaredAccess,
} from "./turningOff.js";

const roleOf = (inputs: Properties) => (inputs.guardOf ? guard : meshRevision);

export const handler: ResourceHandler = {
  outputKeys: ["revisionName", "tie"],
  check: (inputs, operation) => roleOf(inputs).check(inputs, operation),
  diff: (stored, inputs, operation) => roleOf(inputs).diff(stored, inputs, operation),
  create: (inputs, operation) => roleOf(inputs).create(inputs, operation),
  read: (stored, operation) => roleOf(stored.inputs).read(stored, operation),
  update: (stored, inputs, operation) => roleOf(inputs).update(stored, inputs, operation),
  delete: (stored, operation) => roleOf(stored.inputs).delete(stored, operation),
};

const meshRevision: Omit<ResourceHandler, "outputKeys"> = {
  check(inputs, operation) {
    noteDeclared(inputs, operation);
    const failures = checkInputs(meshRevisionInputs, inputs);
    if (failures.length === 0 && !hasUnknowns([inputs.kubeconfig, inputs.context])) loadKubeconfig(inputs);
    return Promise.resolve(failures);
  },

  async diff(stored, inputs, operation) {
    await guardChange(stored, inputs, operation);
    if (hasUnknowns(inputs)) return { changes: true };
    const isChanged = changedInputs(stored.inputs, inputs).length > 0;
    const compare = async (connection: Connection) => {
      if (!isItsCluster(stored, inputs, connection.tie)) return { changes: true, replaces: ["kubeconfig"] };
      const drift = await findDrift(runOf(connection, inputs, stored.id), nameIn(stored));
      if (drift.length > 0) operation.log.info(drift.join("\n"));
      return { changes: drift.length > 0 || isChanged };
    };
    return withCluster(inputs, operation, compare, LOOKING_RETRY_MS).catch((error: unknown) => {
      // A refresh diffs too, with the stored inputs and without a check.
      if (isDeclared(operation) || !isShutOut(error)) throw error;
      return { changes: isChanged };
    });
  },

  async create(inputs, operation) {
    const id = randomBytes(8).toString("hex");
    const outputs: Properties = { revisionName: "" };
    try {
      await withCluster(inputs, operation, async (connection) => {
        outputs.tie = connection.tie;
        outputs.revisionName = await installMesh(runOf(connection, inputs, id));
      });
      return { id, outputs };
    } catch (error) {
      // Google may yet finish the mesh, and only a resource in the state can guard or remove it.
      throw outputs.tie || fleetOf(inputs).length > 0 ? new PartialFailure(id, outputs, error) : error;
    }
  },

  read(stored, operation) {
    const look = async (connection: Connection) => {
      const { api, tie } = connection;
      if (!isItsCluster(stored, stored.inputs, tie)) return undefined;
      const { mesh } = runOf(connection, stored.inputs, stored.id);
      const revisions = await listRevisions(api);
      const revision =
        mesh.mode === "automatic"
          ? automaticRevision(revisions, nameIn(stored))
          : revisions.find((entry) => nameOf(entry) === revisionNameOf(mesh));
      // Without its revision the resource still has settings to take back, so it is never reported as gone.
      return { tie, revisionName: revision ? nameOf(revision) : "" };
    };
    return withCluster(stored.inputs, operation, look, LOOKING_RETRY_MS).catch((error: unknown) => {
      if (!isShutOut(error)) throw error;
      operation.log.warn(`The mesh was not refreshed: ${messageOf(error)}`);
      return stored.outputs;
    });
  },

  update: (stored, inputs, operation) =>
    withCluster(inputs, operation, async (connection) => {
      const { tie } = connection;
      const run = runOf(connection, inputs, stored.id);
      const revisionName = await installMesh(run, nameIn(stored)).catch((error: unknown) => {
        // The state must name the fleet resources that exist. By now new ones do, and dropped ones still do.
        if (droppedFleetResources(stored, inputs).length > 0) throw error;
        throw new PartialFailure(stored.id, { ...stored.outputs, tie }, error);
      });
      return { tie, revisionName };
    }),

  async delete(stored, operation) {
    const { mode, fleetResources } = parseInputs(meshRevisionInputs, stored.inputs);
    // Muster 0.1.0 did not store them, and an automatic mesh has some by default.
    const holdsFleet = fleetResources ? fleetResources.length > 0 : mode === "automatic";
    if (holdsFleet) await guardRemoval(stored, operation);
    if (mode === "automatic" || !stored.outputs.tie) return;
    const { inputs } = await withDeclaredAccess(stored, operation);
    await withCluster(inputs, operation, async (connection) => {
      if (!isItsCluster(stored, inputs, connection.tie)) return;
      const run = runOf(connection, stored.inputs, stored.id);
      await removeMesh(run, await operation.isDestroy(), await adviceIfDestroy(operation));
    });
  },
};

function runOf({ api, log }: Connection, inputs: Properties, holder: string): MeshRun {
  return { api, log, holder, mesh: parseInputs(meshRevisionInputs, inputs) };
}

const nameIn = ({ outputs }: Stored) => outputs.revisionName as string | undefined;
