import { isDeepStrictEqual } from "node:util";
import { isRecord } from "../../../inputs/parse.js";

/** Steps such as `.spec`, `["a.b"]`, `[0]` and `[main]`. */
export type FieldPath = string[];

export interface FieldChange {
  path: FieldPath;
  /** Absent for a field that is added. */
  before?: unknown;
  /** Absent for a field that is removed. */
  after?: unknown;
}

/** The lists of a workload or Service that Kubernetes merges by name. In any other, a name may be a value. */
const NAMED_LISTS = [".containers", ".initContainers", ".env", ".volumes", ".volumeMounts", ".ports"];

export function stepOf(key: string | number): string {
  return typeof key === "string" && /^[A-Za-z_][\w-]*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;
}

export const formatPath = (path: FieldPath) => path.join("").replace(/^\./, "");

/** Whether one path is the other, or lies within it. */
export const overlap = (a: FieldPath, b: FieldPath) => a.every((step, index) => index >= b.length || step === b[index]);

/** The leaves that differ. A list of plain values is one leaf. */
export function fieldChanges(before: unknown, after: unknown, byName: boolean, path: FieldPath = []): FieldChange[] {
  if (isDeepStrictEqual(before, after)) return [];
  const named = byName && NAMED_LISTS.includes(path.at(-1) ?? "") && [before, after].every(hasDistinctNames);
  const [olds, news] = [partsOf(before, named), partsOf(after, named)];
  if (!olds || !news || olds.size + news.size === 0) return [{ path, before, after }];
  const changes = [...new Set([...olds.keys(), ...news.keys()])].flatMap((step) =>
    fieldChanges(olds.get(step), news.get(step), byName, [...path, step]),
  );
  // Only the order of a named list can differ without a part differing.
  const namesOf = (parts: Map<string, unknown>) => [...parts.keys()].map((step) => step.slice(1, -1));
  return changes.length > 0 ? changes : [{ path, before: namesOf(olds), after: namesOf(news) }];
}

function hasDistinctNames(list: unknown = []): boolean {
  if (!Array.isArray(list)) return false;
  const names = list.flatMap((item) => (isRecord(item) && typeof item.name === "string" ? [item.name] : []));
  return new Set(names).size === list.length;
}

function partsOf(value: unknown, named: boolean): Map<string, unknown> | undefined {
  if (value === undefined) return new Map();
  if (isRecord(value)) return new Map(Object.entries(value).map(([key, part]) => [stepOf(key), part]));
  if (!Array.isArray(value) || !value.every(isRecord)) return undefined;
  return new Map(value.map((item, index) => [named ? `[${String(item.name)}]` : stepOf(index), item]));
}
