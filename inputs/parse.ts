import type { z } from "zod";

/** What Pulumi sends in a preview for a value that is not known yet. */
export const UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

export interface InputFailure {
  property: string;
  reason: string;
}

export class InputError extends Error {
  constructor(readonly failures: InputFailure[]) {
    super(failures.map(({ property, reason }) => (property ? `${property}: ${reason}` : reason)).join("\n"));
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function hasUnknowns(value: unknown): boolean {
  return value === UNKNOWN || (typeof value === "object" && value !== null && Object.values(value).some(hasUnknowns));
}

/** Everything wrong with the inputs, leaving out what may yet be right once unknown values are known. */
export function checkInputs(schema: z.ZodType, inputs: unknown): InputFailure[] {
  const issues = schema.safeParse(inputs, { error: explain }).error?.issues ?? [];
  return issues.filter((issue) => !dependsOnUnknown(issue, inputs)).map(toFailure);
}

/** The inputs with defaults applied, or an `InputError`. */
export function parseInputs<Schema extends z.ZodType>(schema: Schema, inputs: unknown): z.output<Schema> {
  const result = schema.safeParse(inputs, { error: explain });
  if (result.success) return result.data;
  throw new InputError(result.error.issues.map(toFailure));
}

function explain(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code === "invalid_type" && issue.input === undefined) return `is required; expected ${issue.expected}`;
  if (issue.code !== "unrecognized_keys") return undefined;
  const shape = issue.inst && "shape" in issue.inst && isRecord(issue.inst.shape) ? issue.inst.shape : {};
  const keys = Object.keys(shape);
  return `unknown key ${issue.keys.map((key) => `"${key}"`).join(", ")}; accepted: ${keys.join(", ") || "no keys"}`;
}

function dependsOnUnknown(issue: z.core.$ZodIssue, inputs: unknown): boolean {
  if (issue.code === "unrecognized_keys") return false;
  let value = inputs;
  for (const key of issue.path) {
    if (value === UNKNOWN) return true;
    value = typeof value === "object" && value !== null ? (Reflect.get(value, key) as unknown) : undefined;
  }
  return hasUnknowns(value);
}

function toFailure(issue: z.core.$ZodIssue): InputFailure {
  const onlyUnknownKey = issue.code === "unrecognized_keys" && issue.keys.length === 1 ? issue.keys : [];
  const reason = issue.code === "invalid_key" ? (issue.issues[0]?.message ?? issue.message) : issue.message;
  return { property: formatPath([...issue.path, ...onlyUnknownKey]), reason };
}

export function formatPath(path: PropertyKey[]): string {
  return path
    .map((key) => (typeof key === "string" && /^[A-Za-z_]\w*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`))
    .join("")
    .replace(/^\./, "");
}
