import { z } from "zod";
import { InputError, parseInputs } from "../../inputs/parse.js";
import type { ProviderEnvironment } from "../builtIn.js";
import { apiEndpoint, apiToken, type HetznerSettings } from "./settings.js";

const DEFAULT_ENDPOINT = "https://api.hetzner.cloud/v1";

export type Stack = Pick<ProviderEnvironment, "stackSetting">;

export interface Access {
  endpoint: string;
  token: string;
  /** Where the user set the token, for messages. */
  tokenSource: string;
}

/** The input, and then where Pulumi's hcloud provider looks. */
function find(key: "token" | "endpoint", schema: z.ZodType<string>, settings: HetznerSettings, stack: Stack) {
  const variable = `HCLOUD_${key.toUpperCase()}`;
  const sources = {
    [`machine.hetzner.${key}`]: settings[key],
    [`hcloud:${key}`]: stack.stackSetting(`hcloud:${key}`),
    [variable]: process.env[variable],
  };
  const [source, given] = Object.entries(sources).find(([, value]) => value) ?? [];
  if (!source) return undefined;
  const { [source]: value = "" } = parseInputs(z.record(z.string(), schema), { [source]: given });
  return { source, value };
}

export function findAccess(settings: HetznerSettings, stack: Stack): Access {
  const token = find("token", apiToken(), settings, stack);
  if (!token) {
    const reason = "is required, since HCLOUD_TOKEN is not set, nor hcloud:token, which only a Node.js program reads";
    throw new InputError([{ property: "machine.hetzner.token", reason }]);
  }
  const endpoint = find("endpoint", apiEndpoint(), settings, stack)?.value ?? DEFAULT_ENDPOINT;
  return { endpoint: endpoint.trim().replace(/\/+$/, ""), token: token.value, tokenSource: token.source };
}
