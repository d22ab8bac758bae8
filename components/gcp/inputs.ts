import { z } from "zod";
import { flag } from "../../inputs/fields.js";
import { gcpFields } from "../../providers/gcp/settings.js";
import { nodePoolInputs } from "../../resources/pool/inputs.js";

const machine = gcpFields.shape;
const SET_BY_PRESET = ["project", "region", "machineType", "networkInterfaces", "serviceAccount"] as const;

export type SetByPreset = (typeof SET_BY_PRESET)[number];

/** What goes to `machine.gcp` as given. */
export const machineShape = {
  machineTypes: machine.machineTypes.unwrap().describe("Machine types in order of preference; the rest are fallbacks."),
  zones: machine.zones,
  publicIp: machine.publicIp,
  canIpForward: machine.canIpForward,
  networkTags: machine.networkTags,
  disk: machine.disk,
  metadata: machine.metadata,
  spot: machine.spot,
  onDemandFallback: machine.onDemandFallback,
  impersonateServiceAccount: machine.impersonateServiceAccount,
  endpoint: machine.endpoint,
};

/** What the preset uses itself. */
export const presetShape = {
  subnetwork: machine.subnetwork.unwrap(),
  project: machine.project.meta({ defaultText: "that of the Google provider" }),
  image: machine.image.meta({ defaultText: "Ubuntu 24.04 for the first machine type's architecture" }),
  instanceLabels: machine.labels,
  serviceAccount: machine.serviceAccount.meta({ defaultText: "a new one" }),
  roles: z
    .array(z.string().regex(/^((projects|organizations)\/[^/]+\/)?roles\/[\w.]+$/, 'expected a role, "roles/…"'))
    .optional()
    .describe("The roles of the new service account in the project.")
    .meta({ defaultText: "writing logs and metrics, and reading Artifact Registry" }),
  firewall: flag()
    .optional()
    .describe("Whether to make the rule that lets the subnetwork and `clusterRanges` reach the machines.")
    .meta({ defaultText: "true" }),
  clusterRanges: z
    .array(z.cidrv4({ error: 'expected an IPv4 range such as "10.244.0.0/16"' }))
    .optional()
    .describe("The cluster's address ranges outside the subnetwork, such as the control plane's and the pods'."),
  nat: flag()
    .optional()
    .describe("Whether to give the subnetwork a Cloud NAT gateway. It can have only one.")
    .meta({ defaultText: "false" }),
  template: z
    .record(
      z.string().refine((key) => !SET_BY_PRESET.some((own) => own === key), "the preset sets this from its own inputs"),
      z.unknown(),
    )
    .optional()
    .describe("Arguments of an instance template, for GPUs and the like. Its `disks` follow the boot disk."),
};

/** What goes to the pool as given. */
export const poolShape = z.object(nodePoolInputs.shape).omit({ machine: true }).shape;

export const gcpNodePoolInputs = z
  .strictObject({ ...poolShape, ...machineShape, ...presetShape })
  .refine(({ roles, serviceAccount }) => !roles || !serviceAccount, {
    path: ["roles"],
    error: "are only for the account that the preset makes; leave out roles or serviceAccount",
  })
  .refine(({ clusterRanges, firewall }) => !clusterRanges || firewall !== false, {
    path: ["clusterRanges"],
    error: "are for the firewall rule, and firewall is false",
  });

/** These decide which resources there are, so they cannot wait for another resource. */
export const plainInputs = z.object({ roles: presetShape.roles, firewall: presetShape.firewall, nat: presetShape.nat });
