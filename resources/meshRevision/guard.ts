// The MeshRevision is stored only once the mesh is up, so a run that ends before would leave the fleet resources free to
// be deleted. Each therefore has a guard that depends on it, and is stored at once since it asks nothing of the cluster.
import { randomBytes } from "node:crypto";
import { changedInputs, type ResourceHandler } from "../handler.js";
import { guardChange, guardFleetResource, noteDeclared } from "./turningOff.js";

const outputs = { revisionName: "" };

export const guard: Omit<ResourceHandler, "outputKeys"> = {
  check(inputs, operation) {
    noteDeclared(inputs, operation);
    return Promise.resolve([]);
  },
  async diff(stored, inputs, operation) {
    await guardChange(stored, inputs, operation);
    return { changes: changedInputs(stored.inputs, inputs).length > 0 };
  },
  create: () => Promise.resolve({ id: randomBytes(8).toString("hex"), outputs }),
  read: () => Promise.resolve(outputs),
  update: () => Promise.resolve(outputs),
  delete: guardFleetResource,
};
