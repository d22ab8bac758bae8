import type * as pulumi from "@pulumi/pulumi";
import type { z } from "zod";
import { managedMeshInputs, managedMeshOutputs } from "../resources/meshRevision/inputs.js";
import { chartSequenceInputs, chartSequenceOutputs } from "../resources/release/inputs.js";
import { ChartSequence } from "./chartSequence/index.js";
import { ManagedMesh } from "./managedMesh/index.js";

interface CatalogEntry {
  description: string;
  component: new (name: string, args: never, options: pulumi.ComponentResourceOptions) => pulumi.ComponentResource;
  inputs: z.ZodType;
  outputs: z.ZodObject;
}

/** The components that the plugin serves, and that scripts/generate describes. */
export const catalog: Record<string, CatalogEntry> = {
  ChartSequence: {
    description: "Helm releases, installed and upgraded in order and removed in reverse.",
    component: ChartSequence,
    inputs: chartSequenceInputs,
    outputs: chartSequenceOutputs,
  },
  ManagedMesh: {
    description: "Google's managed service mesh on one cluster, through the fleet or a ControlPlaneRevision.",
    component: ManagedMesh,
    inputs: managedMeshInputs,
    outputs: managedMeshOutputs,
  },
};
