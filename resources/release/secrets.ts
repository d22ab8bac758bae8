import { Redactor } from "../../lifecycle/charts/redaction.js";
import { labelOf, type ReleaseSpec } from "../../lifecycle/charts/release.js";
import { valueAt } from "../../lifecycle/charts/values.js";

/** Knows the secrets in a release's inputs, as they are wanted and as they were applied. */
export function redactorFor(wanted: ReleaseSpec, applied?: ReleaseSpec): Redactor {
  const redactor = new Redactor([wanted.name, wanted.namespace, labelOf(wanted)]);
  for (const spec of applied ? [wanted, applied] : [wanted]) {
    const { secretPaths = [], credentials, values } = spec;
    redactor.addValues(() => values);
    redactor.addSecrets(credentials?.password);
    for (const path of secretPaths) if (path[0] === "values") redactor.addSecrets(valueAt(spec, path));
    for (const input of ["chart", "repository"] as const) {
      const isMarked = secretPaths.some(([key]) => key === input);
      redactor.addSecrets(secretPartsOf(spec[input] ?? "", isMarked));
    }
  }
  return redactor;
}

/** A token sits before a URL's host or in its query. Some services put it in the path, which only the program knows. */
function secretPartsOf(location: string, isMarked: boolean): string[] {
  if (!/^https?:/.test(location) || !URL.canParse(location)) return [];
  const { username, pathname, search, searchParams } = new URL(location);
  return [username, search.slice(1), ...searchParams.values(), ...(isMarked ? [pathname.slice(1)] : [])];
}
