// Which old and new values `showValues` may print.
import { isRecord } from "../../../inputs/parse.js";
import type { KubeObject } from "../../../kube/kinds.js";
import { identityOf } from "../manifest.js";
import { blot, HIDDEN, isSecretObject, scalarsOf, secretDataOf } from "../redaction.js";
import { findSpellings, SHORTEST_MATCH } from "../spellings.js";
import { type Path, type Values } from "../values.js";
import { type FieldChange, fieldChanges, type FieldPath, overlap, stepOf } from "./fieldChanges.js";

/** A release before or after the change. */
export interface Side {
  values: Values;
  /** Hooks included. */
  objects: KubeObject[];
  /** The values that Pulumi secrets feed. Absent if that is not known, and then none of this side's is printed. */
  secretPaths?: Path[];
}

/** The old and the new as they may be printed. `object` is absent for a change of the chart's values. */
export type Disclose = (change: FieldChange, object?: KubeObject) => [string, string];

type IsFed = (object: KubeObject, path: FieldPath) => boolean;

/** `renderWith` renders the new chart with other values. */
export async function disclosureOf(
  before: Side,
  after: Side,
  namespace: string,
  renderWith: (values: Values) => Promise<KubeObject[]>,
): Promise<Disclose> {
  const sides = [before, after];
  const fed = await Promise.all(sides.map((side) => fieldsFedBySecrets(side, namespace, renderWith)));
  const secretPaths = sides.flatMap((side) => side.secretPaths ?? []).map((path) => path.map(stepOf));
  // A password that the program has not marked shows itself by ending up in a Secret.
  const secretData = sides.flatMap(({ objects }) => secretDataOf(objects));
  const allData = secretData.join("\n");
  const inSecrets = new Set(sides.flatMap(({ values }) => scalarsOf(values)).filter((text) => holds(allData, text)));
  const sensitive = [...secretData, ...inSecrets];

  return ({ path, ...change }, object) => {
    const isSecret = object
      ? isSecretObject(object) || fed.some((isFed) => isFed(object, path))
      : secretPaths.some((secret) => overlap(secret, path)) || scalarsOf(change).some((text) => inSecrets.has(text));
    const print = (value: unknown, side: Side) => {
      if (isSecret || !side.secretPaths) return HIDDEN;
      const text = typeof value === "string" && value.includes("\n") ? value : (JSON.stringify(value) ?? "");
      return blot(text, findSpellings(text, sensitive, "likely"));
    };
    return [print(change.before, before), print(change.after, after)];
  };
}

/** A short value counts only as a word of its own. */
function holds(text: string, value: string): boolean {
  if (value.length >= SHORTEST_MATCH) return text.includes(value);
  return value !== "" && new RegExp(`(?<![\\w+/])${value.replace(/\W/g, "\\$&")}(?![\\w+/])`).test(text);
}

/**
 * A template can hash, cut or encode a secret past recognition. So the chart is rendered again with other secrets, and
 * whatever comes out differently was fed by one.
 */
async function fieldsFedBySecrets(
  { values, objects, secretPaths = [] }: Side,
  namespace: string,
  renderWith: (values: Values) => Promise<KubeObject[]>,
): Promise<IsFed> {
  if (secretPaths.length === 0) return () => false;
  const byIdentity = (list: KubeObject[]) => new Map(list.map((object) => [identityOf(object, namespace), object]));
  const attempt = (tried: Values) => renderWith(tried).then(byIdentity, () => byIdentity([]));
  const [real, other] = await Promise.all([attempt(values), attempt(secretPaths.reduce(alterAt, values) as Values)]);
  const actual = byIdentity(objects);
  const known = new Map<string, FieldChange[]>();
  return (object, path) => {
    const identity = identityOf(object, namespace);
    // The old chart cannot be rendered, so nothing vouches for a field that the new one lacks.
    const fed = known.get(identity) ?? [
      ...fieldChanges(real.get(identity), other.get(identity), true),
      ...fieldChanges(actual.get(identity), real.get(identity), true).filter(({ after }) => after === undefined),
    ];
    known.set(identity, fed);
    return fed.some((change) => overlap(change.path, path));
  };
}

function alterAt(value: unknown, [key, ...rest]: Path): unknown {
  const alterPart = (part: unknown, at: string | number) =>
    key === undefined || key === at ? alterAt(part, rest) : part;
  if (Array.isArray(value)) return value.map(alterPart);
  if (isRecord(value)) return Object.fromEntries(Object.entries(value).map(([at, part]) => [at, alterPart(part, at)]));
  if (typeof value === "boolean") return !value;
  if (typeof value === "number") return value + 1;
  if (typeof value !== "string") return value;
  // It keeps its shape, so that the chart still accepts it.
  const shifted = value.replace(/[a-z0-9]/gi, (mark) => WRAPS[mark] ?? String.fromCharCode(mark.charCodeAt(0) + 1));
  return shifted === value ? `x${value}` : shifted;
}

const WRAPS: Record<string, string> = { z: "a", Z: "A", 9: "0" };
