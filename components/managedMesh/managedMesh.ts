import * as pulumi from "@pulumi/pulumi";
import { parseInputs, UNKNOWN } from "../../inputs/parse.js";
import { fleetInputs, type FleetResources, managedMeshInputs } from "../../resources/meshRevision/inputs.js";
import type { ManagedMeshArgs } from "../args.js";
import { createChild } from "../child.js";
import { blaming, checkEarly, plainPartOf } from "../earlyCheck.js";
import { forwardOptions, type Route, withInheritedRetention } from "../resourceOptions.js";
import { declareFleet, type FleetRequest } from "./fleet.js";
import { channelOf, kubeconfigOf, projectOf } from "./gkeCluster.js";
import { lookUp } from "./google.js";

interface GoogleSide {
  resources: pulumi.CustomResource[];
  fleetResources?: pulumi.Input<FleetResources | typeof UNKNOWN>;
  fleetMember?: string;
  kubeconfig?: string;
  channel?: string;
}

const FLEET_INPUTS = ["cluster", "fleet", "mode"];
const routeToRevision: Route = (path) => (FLEET_INPUTS.includes(String(path[0])) ? undefined : [path]);

/** Google's managed service mesh on one cluster, through the fleet or a ControlPlaneRevision. */
export class ManagedMesh extends pulumi.ComponentResource {
  /** The value for a namespace's `istio.io/rev` label. It resolves once the mesh is up. */
  readonly revisionName: pulumi.Output<string>;

  constructor(name: string, args: ManagedMeshArgs, options?: pulumi.ComponentResourceOptions) {
    super("muster:index:ManagedMesh", name, {}, withInheritedRetention(options));
    blaming(this, name, () => checkEarly(managedMeshInputs, args));
    const { cluster, fleet, kubeconfig, context, ...rest } = args;
    // A kubeconfig is often unknown in a preview, and must not hide the fleet's resources.
    const reach = { kubeconfig: kubeconfig && "given", context: context && "given" };
    // The URN resolves after `dependsOn`, so a cluster from the same program exists by the time it is looked up. As a
    // promise, it does not make the children depend on their own parent.
    const urn = new Promise<string>((resolve) => this.urn.apply(resolve));
    const forwarded = forwardOptions(this, managedMeshInputs, options)(routeToRevision);
    const access = { inputs: { kubeconfig, context }, ignoreChanges: forwarded.ignoreChanges };
    const google = pulumi
      .output({ ...rest, ...reach, cluster, fleet })
      .apply(async (inputs) => this.declareGoogleSide(name, await urn, inputs, access));

    const { revisionName } = createChild<{ revisionName: string }>(
      "MeshRevision",
      name,
      {
        ...rest,
        context,
        kubeconfig: kubeconfig ?? (cluster && google.apply((side) => side.kubeconfig)),
        channel: rest.channel ?? (cluster && google.apply((side) => side.channel)),
        fleetResources: cluster && google.apply((side) => side.fleetResources),
        fleetMember: cluster && google.apply((side) => side.fleetMember),
      },
      ["revisionName"],
      {
        ...forwarded,
        parent: this,
        dependsOn: google.apply((side) => side.resources),
      },
    );
    this.revisionName = revisionName;
    this.registerOutputs({ revisionName });
  }

  private async declareGoogleSide(
    name: string,
    urn: string,
    inputs: unknown,
    given: FleetRequest["access"],
  ): Promise<GoogleSide> {
    const mesh = blaming(this, name, () => parseInputs(managedMeshInputs, plainPartOf(inputs)));
    if (!mesh.cluster) return { resources: [] };
    const { internalIp, ...where } = mesh.cluster;
    const automatic = mesh.mode === "automatic";
    const kubeconfigFrom = mesh.kubeconfig === undefined && mesh.context === undefined ? kubeconfigOf : undefined;
    const found = await lookUp("gcp:container/getCluster:getCluster", where, this);
    if (!found) {
      const missing = `there is no GKE cluster ${where.name} in ${where.location}`;
      if (!pulumi.runtime.isDryRun()) throw new pulumi.ResourceError(`${name}: cluster: ${missing}`, this, true);
      void pulumi.log.warn(`The fleet's resources are not shown, since ${missing} yet.`, this);
      const channel = automatic ? undefined : UNKNOWN;
      return {
        resources: [],
        fleetResources: UNKNOWN,
        fleetMember: UNKNOWN,
        kubeconfig: kubeconfigFrom && UNKNOWN,
        channel,
      };
    }
    const cluster = { ...found, ...where, project: where.project ?? projectOf(found) };
    const kubeconfig = blaming(this, name, () => kubeconfigFrom?.(cluster, internalIp));
    const fleet = mesh.fleet ?? (automatic ? fleetInputs.parse({}) : undefined);
    const access = { ...given, inputs: { ...given.inputs, ...(kubeconfig && { kubeconfig }) } };
    const declared = fleet && (await declareFleet({ name, urn, parent: this, cluster, fleet, automatic, access }));
    return { resources: [], ...declared, kubeconfig, channel: automatic ? undefined : channelOf(cluster) };
  }
}
