// Finds the component that `muster plan-delete` is asked about.
import type { KubeApi } from "../kube/api.js";
import { NoSuchPool, NotFound } from "./exitCodes.js";
import { formatPreview, planDelete } from "./planDelete.js";
import { formatMeshRemoval, planMeshRemoval } from "./planMeshRemoval.js";
import { formatUninstalls, planUninstall, uninstallsAsData } from "./planUninstall.js";

interface Shown {
  data: unknown;
  text: string;
}

/** A pool wins over a mesh's revision, and both over a release, which can still be given with its namespace. */
export async function planOf(api: KubeApi, name: string): Promise<Shown> {
  const hints: string[] = [];
  const unless = (kind: typeof NotFound) => (error: unknown) => {
    if (!(error instanceof kind)) throw error;
    hints.push(error.message);
    return undefined;
  };
  const pool = await planDelete(api, name).catch(unless(NoSuchPool));
  if (pool) return { data: pool.plan, text: formatPreview(pool) };
  const mesh = await planMeshRemoval(api, name).catch(unless(NotFound));
  if (mesh) return { data: mesh, text: formatMeshRemoval(mesh) };
  const uninstalls = await planUninstall(api, name).catch(unless(NotFound));
  if (uninstalls) return { data: uninstallsAsData(uninstalls), text: formatUninstalls(uninstalls) };
  throw new NotFound(hints.filter(Boolean).join(" "));
}
