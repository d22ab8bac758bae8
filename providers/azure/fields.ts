import { z } from "zod";
import { looseText } from "../../inputs/fields.js";
import { spotFields } from "../cloud/placements.js";
import { roomForUserTags, type TagRules } from "../cloud/tags.js";

export const TAG_RULES: TagRules = { maxValueLength: 256, ignoreCase: true };
const MOST_TAGS = roomForUserTags(50, TAG_RULES);

/** Tells Azure's cloud controller where to look for a Node's virtual machine. */
export const RESOURCE_GROUP_LABEL = "kubernetes.azure.com/resource-group";

/** Some names of resource groups are too long for a label's value, or hold other characters. */
export const fitsLabel = (group: string) => /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i.test(group);

const ANY_GUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
export const GUID = new RegExp(`^${ANY_GUID}$`, "i");

/** The full id of a resource, as in `resourceId("Microsoft.Network", "virtualNetworks", "subnets")`. */
export function resourceId(namespace: string, ...types: string[]) {
  const tail = (name: string) => `providers/${namespace}/${types.map((type) => `${type}/${name}`).join("/")}`;
  return z.string().regex(new RegExp(`^/subscriptions/${ANY_GUID}/resourceGroups/[^/]+/${tail("[^/]+")}$`, "i"), {
    error: `expected a resource id such as /subscriptions/…/resourceGroups/…/${tail("…")}`,
  });
}

export function subscriptionOf(resourceId: string): string {
  return resourceId.split("/")[2]?.toLowerCase() ?? "";
}

export const subnetId = () => resourceId("Microsoft.Network", "virtualNetworks", "subnets");

export const resourceGroup = () =>
  z.string().regex(/^[\p{L}\p{N}_().-]{0,89}[\p{L}\p{N}_()-]$/u, {
    error: "expected the name of a resource group, not its id: up to 90 letters, digits and _ - . ( )",
  });

const tagName = z
  .string()
  .regex(/^[^<>%&\\?/\p{Cc}]{1,512}$/u, { error: "expected a tag name of 1 to 512 characters, without < > % & \\ ? /" })
  .refine((name) => !/^muster-/i.test(name), { error: 'names that start with "muster-" are reserved' });

const tagValue = looseText()
  .refine((value) => value.length <= TAG_RULES.maxValueLength, { error: "expected at most 256 characters" })
  .meta({ schemaType: "string" });

/** What virtual machines and AKS Machines can change without being replaced, `spot` aside. */
export const placementFields = {
  sizes: z
    .array(z.string().regex(/^[a-z]+_[\w-]+$/i, { error: 'expected a size such as "Standard_D4s_v5"' }))
    .min(1, { error: "expected at least one size" })
    .describe("Virtual machine sizes in order of preference. The next is tried when Azure has no capacity for one."),
  zones: z
    .array(
      looseText()
        .refine((zone) => /^[1-9]$/.test(zone), { error: 'expected a zone\'s number, such as "1"' })
        .meta({ schemaType: "string" }),
    )
    .optional()
    .describe("The availability zones to spread machines over.")
    .meta({ defaultText: "no zone" }),
  ...spotFields,
  tags: z
    .record(tagName, tagValue)
    .refine((tags) => Object.keys(tags).length <= MOST_TAGS, {
      error: `expected at most ${MOST_TAGS} tags: Azure allows 50, and Muster needs the rest`,
    })
    .refine((tags) => new Set(Object.keys(tags).map((name) => name.toLowerCase())).size === Object.keys(tags).length, {
      error: "two names differ only in case, which Azure treats as the same name",
    })
    .optional()
    .describe("Tags for each machine. They are changed on live machines, and tags set by others stay."),
};

export const accountFields = {
  subscriptionId: z
    .string()
    .regex(GUID, { error: "expected a subscription's id, which is a GUID" })
    .optional()
    .describe("The subscription that holds the machines.")
    .meta({ defaultText: "`azure-native:subscriptionId`, else `ARM_SUBSCRIPTION_ID`, else the subnet's" }),
  environment: z
    .enum(["public", "usgovernment", "china"])
    .meta({ typeName: "AzureEnvironment" })
    .optional()
    .describe("Which of Azure's clouds to use.")
    .meta({ defaultText: "`azure-native:environment`, else `ARM_ENVIRONMENT`, else `public`" }),
  endpoint: z
    .string()
    .regex(/^https:\/\/[^\s/?#@]+\/?$/, { error: 'expected "https://host" or "https://host:port"', abort: true })
    .refine((url) => URL.canParse(url), { error: "expected a valid host and port" })
    .optional()
    .describe(
      "Another URL for Azure Resource Manager. It is sent the token in `MUSTER_AZURE_ACCESS_TOKEN`, and no other.",
    ),
  endpointCaCertificate: z
    .string()
    .includes("-----BEGIN CERTIFICATE-----", { error: "expected a certificate in PEM form" })
    .optional()
    .describe("The CA certificate, as PEM, to trust when calling Azure Resource Manager or `endpoint`."),
};

export type AccountSettings = z.output<z.ZodObject<typeof accountFields>> & { subnetId?: string };
