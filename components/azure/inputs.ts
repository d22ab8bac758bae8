import type * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { flag, looseText } from "../../inputs/fields.js";
import { GUID } from "../../providers/azure/fields.js";
import { azureSettings } from "../../providers/azure/settings.js";
import { nodePoolInputs } from "../../resources/pool/inputs.js";

/** The built-in roles that nodes commonly need. Their ids are the same in every tenant. */
export const ROLE_IDS = new Map([
  ["AcrPull", "7f951dda-4ed3-4680-a7ca-43fe172d538d"],
  ["Reader", "acdd72a7-3385-48ef-bd42-f606fba81ae7"],
  ["Network Contributor", "4d97b98b-1d4f-4787-a291-c67834d212e7"],
  ["Virtual Machine Contributor", "9980e02c-c2be-4d73-94e8-173b1dc7cf3c"],
]);

export interface RoleGrant {
  /** `AcrPull`, `Reader`, `Network Contributor`, `Virtual Machine Contributor`, or the GUID of any role. */
  role: pulumi.Input<string>;
  /** The id of the subscription, resource group or resource that the role applies to. */
  scope: pulumi.Input<string>;
}

export const roleGrant = z.strictObject({
  role: z.string().refine((role) => ROLE_IDS.has(role) || GUID.test(role), {
    error: `expected the GUID of a role, or one of ${[...ROLE_IDS.keys()].join(", ")}`,
  }),
  scope: z.string().regex(/^\/subscriptions\/[^/]+/i, { error: 'expected an id that starts with "/subscriptions/"' }),
});

export interface InboundRule {
  /** An address, a range, or a service tag such as `Internet`. */
  from: pulumi.Input<string>;
  /** A port, a range such as `30000-32767`, or `*` for all. */
  ports: pulumi.Input<string | number>;
  /** Default: `Tcp`. */
  protocol?: pulumi.Input<"Tcp" | "Udp" | "*">;
}

function isPortRange(text: string): boolean {
  const [, first, last = first] = /^(\d{1,5})(?:-(\d{1,5}))?$/.exec(text) ?? [];
  return text === "*" || (Number(first) <= Number(last) && Number(last) <= 65_535);
}

export const inboundRules = z
  .array(
    z.strictObject({
      from: z.union([z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6(), z.string().regex(/^(\*|[A-Z][\w.]*)$/)], {
        error: 'expected an address, a range such as "10.244.0.0/16", or a service tag such as "Internet"',
      }),
      ports: looseText().refine(isPortRange, { error: 'expected a port, a range such as "30000-32767", or "*"' }),
      protocol: z.enum(["Tcp", "Udp", "*"]).default("Tcp"),
    }),
  )
  .max(1000);

/** What goes to `machine.azure`. */
export const machineShape = z
  .object(azureSettings.shape)
  .omit({ subscriptionId: true, networkSecurityGroupId: true })
  .partial({ image: true }).shape;

/** What goes to the pool as given. */
export const poolShape = z.object(nodePoolInputs.shape).omit({ machine: true }).shape;

export const plainInputs = z.object({ attachSecurityGroup: flag().optional() });

export const azureNodePoolInputs = z.strictObject({
  ...poolShape,
  ...machineShape,
  ...plainInputs.shape,
  networkSecurityGroupId: azureSettings.shape.networkSecurityGroupId,
  roles: z.record(z.string().min(1), roleGrant).optional(),
  inbound: inboundRules.optional(),
});
