import { createHash } from "node:crypto";
import { isRecord } from "../../inputs/parse.js";

/** JSON in which key order, absent values and empty objects make no difference. Stored hashes depend on it. */
export function canonical(value: unknown): string | undefined {
  if (value === undefined || value === null) return undefined;
  if (Array.isArray(value)) return `[${value.map((item) => canonical(item) ?? "null").join(",")}]`;
  if (!isRecord(value)) return JSON.stringify(value);
  const entries = Object.keys(value)
    .sort()
    .flatMap((key) => {
      const text = canonical(value[key]);
      return text === undefined ? [] : [`${JSON.stringify(key)}:${text}`];
    });
  return entries.length > 0 ? `{${entries.join(",")}}` : undefined;
}

export function digest(value: unknown, length: number): string {
  return createHash("sha256")
    .update(canonical(value) ?? "")
    .digest("hex")
    .slice(0, length);
}

export interface RevisionParts {
  /** The key under `machine`. */
  provider: string;
  template: unknown;
  /** As the user wrote it: a provider's default is left out. */
  join?: object;
  kubelet?: object;
  trigger?: string;
}

/** Hashes what needs a new machine. Any change here would replace every machine of every user. */
export function revisionOf({ provider, template, join = {}, kubelet, trigger }: RevisionParts): string {
  const method = Object.entries(join).find(([, settings]) => settings !== undefined)?.[0];
  return digest({ provider, template, method, join, kubelet, trigger: trigger || undefined }, 10);
}
