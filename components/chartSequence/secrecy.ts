import * as pulumi from "@pulumi/pulumi";
import { isEventual } from "../earlyCheck.js";
import { type ChartFields, outputOf } from "./outline.js";

type Path = (string | number)[];

const ALWAYS_SECRET = ["values", "credentials", "bootstrap"];
const LOCATIONS = ["chart", "repository"];
/** Something before the host, or a query. */
const MAY_HOLD_TOKEN = /^\s*https?:\/\/([^/]*@|.*\?)/;

/**
 * A release's inputs with all that may be secret marked so. A provider gets values without their marks, so `secretPaths`
 * tells it which ones the program had marked.
 */
export function withSecrets(fields: ChartFields): pulumi.Inputs {
  const inputs: pulumi.Inputs = { ...fields };
  for (const key of ALWAYS_SECRET) inputs[key] &&= pulumi.secret<unknown>(inputs[key]);
  const guard = (location: unknown) =>
    typeof location === "string" && MAY_HOLD_TOKEN.test(location) ? pulumi.secret(location) : location;
  for (const key of LOCATIONS) {
    inputs[key] = isEventual(fields[key]) ? outputOf(fields[key]).apply(guard) : guard(fields[key]);
  }
  const paths = ["values", ...LOCATIONS].map((key) => secretPathsIn(fields[key], [key]));
  return { ...inputs, secretPaths: Promise.all(paths).then((found) => found.flat()) };
}

/** An Output is secret as a whole if any part of it is. */
async function secretPathsIn(value: unknown, path: Path): Promise<Path[]> {
  if (isEventual(value)) return (await pulumi.isSecret(pulumi.output<unknown>(value))) ? [path] : [];
  if (typeof value !== "object" || value === null) return [];
  const parts: [string | number, unknown][] = Array.isArray(value) ? [...value.entries()] : Object.entries(value);
  return (await Promise.all(parts.map(([key, part]) => secretPathsIn(part, [...path, key])))).flat();
}
