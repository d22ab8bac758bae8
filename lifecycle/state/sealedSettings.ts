import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { canonical } from "../../support/identifiers.js";
import type { MachineSettings, ProviderConfigStore } from "../model/providerConfig.js";

export function newProviderConfigStore(): ProviderConfigStore {
  return { key: randomBytes(32).toString("base64"), settings: {} };
}

/** The state's settings, and those that a killed run left in the record. */
export function knownSettings(
  store: ProviderConfigStore,
  sealed: Record<string, string>,
): Map<string, MachineSettings> {
  const known = new Map(Object.entries(store.settings));
  for (const [id, text] of Object.entries(sealed)) {
    const settings = known.get(id) ?? unseal(store, text);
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
