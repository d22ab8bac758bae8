import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import type { MachineProvider } from "../../providers/contract.js";
import { canonical } from "../model/revision.js";
import type { PoolSpec } from "../model/spec.js";

/** The `machine` input: one provider's key, and its settings. */
export type MachineSettings = Record<string, unknown>;

/** One set of provider settings, opened. A machine is listed, repaired and retired through the set that made it. */
export interface ProviderConfig {
  id: string;
  settings: MachineSettings;
  provider: MachineProvider;
  /** The account that its credentials reach now, where the provider tells. */
  scope?: string;
  /** Why the provider could not tell. */
  scopeFailure?: unknown;
}

/** What a machine is built from, beyond what can change on a live Node. */
export interface StoredTemplate extends Pick<PoolSpec, "version" | "join" | "kubelet"> {
  trigger?: string;
  revision: string;
  /** The id of its provider settings. */
  source: string;
}

/** Kept as a secret in the stack's state. */
export interface ProviderConfigStore {
  /** Encrypts the settings that a run leaves in the pool's record until the state has them too. */
  key: string;
  /** The id of the settings last applied. */
  current?: string;
  settings: Record<string, MachineSettings>;
  /** The account that the settings last applied reached. */
  scope?: string;
  /** The template that was last rolled out to every machine. */
  stable?: StoredTemplate;
}

export function newProviderConfigStore(): ProviderConfigStore {
  return { key: randomBytes(32).toString("base64"), settings: {} };
}

/** The vault's settings, and those that a killed run left in the record. */
export function knownSettings(
  vault: ProviderConfigStore,
  sealed: Record<string, string>,
): Map<string, MachineSettings> {
  const known = new Map(Object.entries(vault.settings));
  for (const [id, text] of Object.entries(sealed)) {
    const settings = known.get(id) ?? unseal(vault, text);
    if (settings) known.set(id, settings);
  }
  return known;
}

export function idOfSettings(known: Map<string, MachineSettings>, settings: MachineSettings): string | undefined {
  const wanted = canonical(Object.entries(settings));
  return [...known].find(([, candidate]) => canonical(Object.entries(candidate)) === wanted)?.[0];
}

const IV_BYTES = 12;
const TAG_BYTES = 16;

export function seal({ key }: ProviderConfigStore, settings: MachineSettings): string {
  const iv = randomBytes(IV_BYTES);
  const cipher = createCipheriv("aes-256-gcm", Buffer.from(key, "base64"), iv);
  const body = Buffer.concat([cipher.update(JSON.stringify(settings)), cipher.final()]);
  return Buffer.concat([iv, cipher.getAuthTag(), body]).toString("base64");
}

// Settings name modules and endpoints, so ones that were not sealed with this key are never used.
function unseal({ key }: ProviderConfigStore, text: string): MachineSettings | undefined {
  const bytes = Buffer.from(text, "base64");
  try {
    const options = { authTagLength: TAG_BYTES };
    const decipher = createDecipheriv("aes-256-gcm", Buffer.from(key, "base64"), bytes.subarray(0, IV_BYTES), options);
    decipher.setAuthTag(bytes.subarray(IV_BYTES, IV_BYTES + TAG_BYTES));
    const plain = Buffer.concat([decipher.update(bytes.subarray(IV_BYTES + TAG_BYTES)), decipher.final()]);
    return JSON.parse(plain.toString()) as MachineSettings;
  } catch {
    return undefined;
  }
}
