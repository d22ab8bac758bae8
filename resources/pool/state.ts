import type { Applied } from "../../lifecycle/pool/up.js";
import type { StoredTemplate } from "../../lifecycle/state/providerConfigs.js";
import type { Properties, Stored } from "../handler.js";
import { parsePoolInputs } from "./connect.js";

const FORMAT = 1;

/** What a stack stores for a pool, beside its inputs. */
export interface PoolState extends Applied {
  format: number;
  owner: string;
  clusterUid: string;
}

export const POOL_STATE_KEYS = ["format", "owner", "clusterUid", "machines", "revision", "vault", "applied"] as const;

export function poolOutputs(state: Omit<PoolState, "format">): Properties {
  const all = { ...state, format: FORMAT };
  return Object.fromEntries(POOL_STATE_KEYS.map((key) => [key, all[key]]));
}

export function poolStateOf({ outputs }: Stored): PoolState {
  if (Number(outputs.format) > FORMAT) {
    throw new Error(
      `This pool's state has format ${Number(outputs.format)}, from a newer Muster; upgrade the package.`,
    );
  }
  return outputs as unknown as PoolState;
}

export function previousTemplate(stored: Stored): StoredTemplate {
  const { revision, vault } = poolStateOf(stored);
  const { version, join, kubelet, rollout } = parsePoolInputs(stored.inputs).spec;
  return { version, join, kubelet, trigger: rollout.trigger, revision, source: vault.current ?? "" };
}
