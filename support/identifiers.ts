import { createHash, randomInt } from "node:crypto";
import { isRecord } from "../inputs/parse.js";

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

/** Letters and digits that spell no words, for names and tokens. */
export function randomText(length: number): string {
  const alphabet = "bcdfghjklmnpqrstvwxz23456789";
  return Array.from({ length }, () => alphabet[randomInt(alphabet.length)]).join("");
}
