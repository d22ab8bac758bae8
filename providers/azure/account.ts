import { InputError } from "../../inputs/parse.js";
import type { ProviderEnvironment } from "../builtIn.js";
import { type AccountSettings, GUID, subscriptionOf } from "./fields.js";

const CLOUDS = {
  public: { resourceManager: "https://management.azure.com", authorityHost: "https://login.microsoftonline.com" },
  usgovernment: {
    resourceManager: "https://management.usgovcloudapi.net",
    authorityHost: "https://login.microsoftonline.us",
  },
  china: { resourceManager: "https://management.chinacloudapi.cn", authorityHost: "https://login.chinacloudapi.cn" },
};

/** The variables that stand in for each `azure-native:` setting. @azure/identity reads none of them. */
const VARIABLES = {
  subscriptionId: ["ARM_SUBSCRIPTION_ID"],
  location: ["ARM_LOCATION"],
  environment: ["ARM_ENVIRONMENT"],
  metadataHost: ["ARM_METADATA_HOSTNAME"],
  tenantId: ["ARM_TENANT_ID"],
  clientId: ["ARM_CLIENT_ID"],
  clientSecret: ["ARM_CLIENT_SECRET"],
  clientCertificatePath: ["ARM_CLIENT_CERTIFICATE_PATH"],
  clientCertificatePassword: ["ARM_CLIENT_CERTIFICATE_PASSWORD"],
  useOidc: ["ARM_USE_OIDC"],
  oidcToken: ["ARM_OIDC_TOKEN"],
  oidcTokenFilePath: ["ARM_OIDC_TOKEN_FILE_PATH"],
  oidcRequestUrl: ["ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL"],
  oidcRequestToken: ["ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"],
  useMsi: ["ARM_USE_MSI"],
  useDefaultAzureCredential: ["ARM_USE_DEFAULT_AZURE_CREDENTIAL"],
  disableInstanceDiscovery: ["ARM_DISABLE_INSTANCE_DISCOVERY"],
};

export type SettingName = keyof typeof VARIABLES;

/** Where machines are, and how to get there. */
export interface Account {
  /** The key under `machine`, for messages. */
  provider: "azure" | "aks";
  subscriptionId: string;
  environment: keyof typeof CLOUDS;
  endpoint: string;
  caCertificate?: string;
  authorityHost: string;
  scope: string;
  /** When there is one, nobody signs in. */
  accessToken?: string;
  setting: (name: SettingName) => string | undefined;
}

export function resolveAccount(
  provider: Account["provider"],
  settings: AccountSettings,
  run: ProviderEnvironment,
): Account {
  const setting = (name: SettingName) =>
    [run.stackSetting(`azure-native:${name}`), ...VARIABLES[name].map((variable) => process.env[variable])]
      .map((value) => value?.trim())
      .find(Boolean);
  const refuse = (key: string, reason: string) => new InputError([{ property: `machine.${provider}.${key}`, reason }]);

  const ofSubnet = settings.subnetId && subscriptionOf(settings.subnetId);
  const subscriptionId = (settings.subscriptionId ?? setting("subscriptionId") ?? ofSubnet)?.toLowerCase();
  if (!subscriptionId) throw refuse("subscriptionId", `is required; set it, or ${sourcesOf("subscriptionId")}`);
  if (!GUID.test(subscriptionId)) {
    throw refuse("subscriptionId", `${sourcesOf("subscriptionId")} holds something other than a GUID`);
  }
  if (ofSubnet && ofSubnet !== subscriptionId) {
    throw refuse(
      "subscriptionId",
      `is ${subscriptionId}, but the subnet is in ${ofSubnet}, and a machine must be in its subnet's subscription`,
    );
  }

  const environment = settings.environment ?? cloudNamed(setting("environment") ?? "public");
  if (!environment) {
    throw refuse("environment", `${sourcesOf("environment")} names a cloud other than public, usgovernment or china`);
  }
  if (setting("metadataHost") && !settings.environment && !settings.endpoint) {
    throw refuse("environment", `is required, because Muster does not support ${sourcesOf("metadataHost")}`);
  }

  const { resourceManager, authorityHost } = CLOUDS[environment];
  const accessToken = process.env.MUSTER_AZURE_ACCESS_TOKEN?.trim() || undefined;
  if (settings.endpoint && !accessToken) {
    throw refuse(
      "endpoint",
      "needs a token in MUSTER_AZURE_ACCESS_TOKEN, since your Azure sign-in is never sent there",
    );
  }
  return {
    provider,
    subscriptionId,
    environment,
    endpoint: settings.endpoint ?? resourceManager,
    caCertificate: settings.endpointCaCertificate,
    authorityHost,
    scope: `${resourceManager}/.default`,
    accessToken,
    setting,
  };
}

/** Where a setting can be given, for messages. */
export function sourcesOf(name: SettingName): string {
  return `azure-native:${name} or ${VARIABLES[name][0]}`;
}

/** Also reads the Azure CLI's names, such as `AzureChinaCloud`. */
function cloudNamed(name: string): Account["environment"] | undefined {
  const short = name.toLowerCase().replace(/^azure|cloud$/g, "") || "public";
  if (short === "usgov") return "usgovernment";
  return short === "public" || short === "usgovernment" || short === "china" ? short : undefined;
}
