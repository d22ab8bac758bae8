import { z } from "zod";
import { oneKeyOf } from "../inputs/fields.js";
import { InputError, isRecord, parseInputs } from "../inputs/parse.js";
import { loadUserModule } from "../inputs/userModule.js";
import { aksSettings } from "./aks/settings.js";
import { awsSettings } from "./aws/settings.js";
import { azureSettings } from "./azure/settings.js";
import type { BuiltInProvider, ProviderEnvironment } from "./builtIn.js";
import type { MachineProvider } from "./contract.js";
import { gcpSettings } from "./gcp/settings.js";
import { localSettings } from "./local/settings.js";
import { sshSettings } from "./ssh/settings.js";

const customSettings = z
  .strictObject({
    module: z
      .string()
      .min(1)
      .describe("A path from the project, or a package, whose default export is `(config) => MachineProvider`."),
    config: z
      .unknown()
      .optional()
      .describe("What that function is called with. Any change replaces machines, unless `describe` gives a template."),
  })
  .meta({ typeName: "CustomMachine" });

export const machineSettings = oneKeyOf({
  local: localSettings.optional().describe("Machines on this computer, for a `LocalCluster`."),
  ssh: sshSettings.optional().describe("Hosts that you already have, reached over SSH."),
  aws: awsSettings.optional().describe("Amazon EC2 instances."),
  gcp: gcpSettings.optional().describe("Google Compute Engine instances."),
  azure: azureSettings.optional().describe("Azure virtual machines."),
  aks: aksSettings.optional().describe("Machines of the AKS Machine API. Experimental."),
  custom: customSettings.optional().describe("Your own provider."),
}).meta({ typeName: "MachineSettings" });

type Settings = Record<string, unknown>;

function bind<S>(settings: S | undefined, load: () => Promise<BuiltInProvider<S>>) {
  if (settings === undefined) return undefined;
  return {
    create: async (environment: ProviderEnvironment) => (await load()).createProvider(settings, environment),
    pinned: async (environment: ProviderEnvironment) => (await load()).pinnedInputs?.(settings, environment),
  };
}

function choose(machine: Settings) {
  const parsed = parseInputs(z.object({ machine: machineSettings }), { machine }).machine;
  const builtIn =
    bind(parsed.local, () => import("./local/index.js")) ??
    bind(parsed.ssh, () => import("./ssh/index.js")) ??
    bind(parsed.aws, () => import("./aws/index.js")) ??
    bind(parsed.gcp, () => import("./gcp/index.js")) ??
    bind(parsed.azure, () => import("./azure/index.js")) ??
    bind(parsed.aks, () => import("./aks/index.js"));
  return { builtIn, custom: parsed.custom };
}

/** The `machine` input with the region and the like filled in from stack configuration and the environment. */
export async function pinSettings(machine: Settings, environment: ProviderEnvironment): Promise<Settings> {
  const pinned = Object.entries((await choose(machine).builtIn?.pinned(environment)) ?? {}).filter(
    ([, value]) => value,
  );
  return Object.fromEntries(
    Object.entries(machine).map(([key, own]) => [key, isRecord(own) ? { ...Object.fromEntries(pinned), ...own } : own]),
  );
}

export async function openProvider(
  machine: Settings,
  environment: ProviderEnvironment,
  folder: string,
): Promise<MachineProvider> {
  const { builtIn, custom } = choose(machine);
  if (builtIn) return builtIn.create(environment);
  const property = "machine.custom.module";
  const factory = (await loadUserModule(property, custom?.module ?? "", folder)).default;
  const refusal = (reason: string) => new InputError([{ property, reason }]);
  if (typeof factory !== "function") throw refusal("expected a default export of the form (config) => MachineProvider");
  const provider = await (factory as (config: unknown) => Promise<MachineProvider | undefined>)(custom?.config);
  const missing = (["beginCreate", "list", "delete"] as const).filter((name) => typeof provider?.[name] !== "function");
  if (!provider || missing.length > 0) throw refusal(`the provider that it returns lacks ${missing.join(", ")}`);
  return provider;
}
