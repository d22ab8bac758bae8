/** How Compute Engine spells its resources: as a URL, as a path that starts at the project, or by name alone. */

export const NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?";
/** A project's ID, which old projects prefix with a domain. A project's number does not match. */
export const PROJECT = `(?:[-a-z0-9.]{1,63}:)?${NAME}`;

/** A self link and an ID name the same resource, so they must give the same revision. */
export function withoutOrigin(reference: string): string {
  return reference.trim().replace(/^https:\/\/[^/]+\/compute\/(v1|beta|alpha)\//, "");
}

/** The path of a resource from `projects/`. A bare name is looked for in `collection`, such as `global/images`. */
export function fullPath(reference: string, project: string, collection: string): string {
  const path = withoutOrigin(reference);
  if (path.startsWith("projects/")) return path;
  return `projects/${project}/${/^(global|regions|zones)\//.test(path) ? path : `${collection}/${path}`}`;
}

export function nameIn(path: string | null | undefined): string {
  return path?.slice(path.lastIndexOf("/") + 1) ?? "";
}

export function projectIn(path: string): string | undefined {
  return /^projects\/([^/]+)\//.exec(path)?.[1];
}

export function regionIn(path: string | undefined): string | undefined {
  return /(?:^|\/)regions\/([^/]+)\//.exec(path ?? "")?.[1];
}

export function regionOfZone(zone: string): string {
  return zone.slice(0, zone.lastIndexOf("-"));
}
