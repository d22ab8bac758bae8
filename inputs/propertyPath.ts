import { isDeepStrictEqual } from "node:util";
import { UNKNOWN } from "./parse.js";

/** Keys and list indexes, as in Pulumi's `ignoreChanges`. `*` stands for any one of them. */
export type PropertyPath = (string | number)[];

const STEP = /(?:^|(?!^)\.)(?<name>[^.[]+)|\[(?:(?<index>\d+)|(?<any>\*)|"(?<quoted>(?:\\"|[^"])*)")\]/gy;

/** Reads a path such as `charts[0].values["a.b"]`. A malformed one is empty. */
export function parsePath(text: string): PropertyPath {
  const steps = [...text.matchAll(STEP)];
  if (steps.map(([step]) => step).join("") !== text) return [];
  return steps.map(({ groups: { name, index, any, quoted = "" } = {} }) =>
    index ? Number(index) : (name ?? any ?? quoted.replaceAll('\\"', '"')),
  );
}

/** Whether two values differ at a path, or may once they are known. */
export function differsAt([key, ...rest]: PropertyPath, before: unknown, after: unknown): boolean {
  if (key === undefined || after === UNKNOWN) return !isDeepStrictEqual(before ?? null, after ?? null);
  const [olds, news] = [entriesOf(before), entriesOf(after)];
  const keys = key === "*" ? [...olds.keys(), ...news.keys()] : [String(key)];
  return keys.some((each) => differsAt(rest, olds.get(each), news.get(each)));
}

function entriesOf(value: unknown): Map<string, unknown> {
  return new Map(typeof value === "object" && value !== null ? Object.entries(value) : []);
}
