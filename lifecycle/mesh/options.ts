// The ConfigMap asm-options is shared with asmcli, Google and people, so only two of its settings are touched. What
// they were before is kept on the ConfigMap, to be put back.
import type { V1ConfigMap } from "@kubernetes/client-node";
import { isDeepStrictEqual } from "node:util";
import type { KubeApi } from "../../kube/api.js";
import { ConfigMaps } from "../../kube/kinds.js";
import { hasStatus } from "../../kube/transport.js";
import { MESH_NAMESPACE, type MeshSpec } from "./revision.js";

const OPTIONS = { name: "asm-options", namespace: MESH_NAMESPACE };
const BEFORE_ANNOTATION = "muster/before";
const MADE_ANNOTATION = "muster/made";

/** `null` stands for a setting that is absent. `cni` is the CNI entry of the list in ASM_OPTS. */
interface Settings {
  multicluster: string | null;
  cni: string | null;
}

const entriesOf = (options?: V1ConfigMap) => (options?.data?.ASM_OPTS ?? "").split(";").filter((entry) => entry.trim());
const isCni = (entry: string) => /^\s*CNI\s*=/.test(entry);

function settingsOf(options?: V1ConfigMap): Settings {
  return { multicluster: options?.data?.multicluster_mode ?? null, cni: entriesOf(options).find(isCni) ?? null };
}

function recordedIn(options?: V1ConfigMap): Partial<Settings> {
  return JSON.parse(options?.metadata?.annotations?.[BEFORE_ANNOTATION] ?? "{}") as Partial<Settings>;
}

function withSettings(options: V1ConfigMap | undefined, { multicluster, cni }: Settings): Record<string, string> {
  const data = { ...options?.data };
  if (multicluster === null) delete data.multicluster_mode;
  else data.multicluster_mode = multicluster;
  if (cni === settingsOf(options).cni) return data;
  data.ASM_OPTS = [...entriesOf(options).filter((entry) => !isCni(entry)), ...(cni ? [cni] : [])].join(";");
  if (!data.ASM_OPTS) delete data.ASM_OPTS;
  return data;
}

/** The ConfigMap as `mesh` wants it, or with no `mesh`, as it was found. */
function merged(options: V1ConfigMap | undefined, mesh: MeshSpec | undefined): V1ConfigMap {
  const original = { ...settingsOf(options), ...recordedIn(options) };
  const wanted = { ...original };
  if (mesh) wanted.multicluster = mesh.multiclusterMode ?? original.multicluster ?? "manual";
  if (mesh?.cni !== undefined) wanted.cni = mesh.cni ? "CNI=on" : null;

  const before = Object.entries(original).filter(([key, value]) => wanted[key as keyof Settings] !== value);
  const annotations = { ...options?.metadata?.annotations, ...(!options && { [MADE_ANNOTATION]: "true" }) } as Record<
    string,
    string
  >;
  if (before.length > 0) annotations[BEFORE_ANNOTATION] = JSON.stringify(Object.fromEntries(before));
  else delete annotations[BEFORE_ANNOTATION];
  return {
    ...options,
    metadata: { ...options?.metadata, ...OPTIONS, annotations },
    data: withSettings(options, wanted),
  };
}

export async function optionsHaveDrifted(api: KubeApi, mesh: MeshSpec): Promise<boolean> {
  const options = await api.get(ConfigMaps, OPTIONS);
  return !isDeepStrictEqual(merged(options, mesh).data, options?.data);
}

/** Merges the mesh's settings in, or with no `mesh`, takes them out again. */
export async function writeOptions(api: KubeApi, mesh: MeshSpec | undefined): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    const options = await api.get(ConfigMaps, OPTIONS);
    const wanted = merged(options, mesh);
    const isEmpty = Object.keys({ ...wanted.data, ...wanted.binaryData }).length === 0;
    try {
      if (!options) return mesh && void (await api.create(ConfigMaps, wanted));
      if (isEmpty && options.metadata?.annotations?.[MADE_ANNOTATION]) {
        return await api.delete(ConfigMaps, OPTIONS, { resourceVersion: options.metadata.resourceVersion });
      }
      // The API server makes no new version of an object that is unchanged.
      return void (await api.replace(ConfigMaps, wanted));
    } catch (error) {
      if (!hasStatus(error, 409) || attempt === 10) throw error;
    }
  }
}
