// A plugin gets secrets wrapped, and whatever it returns unwrapped is stored in plain text.
import { specialSecretSig, specialSigKey } from "@pulumi/pulumi/runtime";
import { isRecord } from "../../inputs/parse.js";
import type { Properties } from "../handler.js";

function isSecret(value: unknown): value is { value: unknown } {
  return isRecord(value) && value[specialSigKey] === specialSecretSig;
}

function holdsSecret(value: unknown): boolean {
  return isSecret(value) || (typeof value === "object" && value !== null && Object.values(value).some(holdsSecret));
}

function mapValues(record: Properties, change: (value: unknown, key: string) => unknown): Properties {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, change(value, key)]));
}

function revealValue(value: unknown): unknown {
  if (isSecret(value)) return revealValue(value.value);
  if (Array.isArray(value)) return value.map(revealValue);
  return isRecord(value) ? reveal(value) : value;
}

export function reveal(properties: Properties): Properties {
  return mapValues(properties, revealValue);
}

/** Makes secret what was secret under the same key in `source`, as the engine does for a dynamic provider. */
export function concealLike(source: Properties, properties: Properties): Properties {
  return mapValues(properties, (value, key) => {
    const original = source[key];
    if (!holdsSecret(original)) return value;
    if (!isSecret(original) && isRecord(original) && isRecord(value)) return concealLike(original, value);
    return { [specialSigKey]: specialSecretSig, value };
  });
}
