// A run without a state (a first `up`, or `up --replace`) takes the key to its sealed settings with it when it is
// killed. What it leaves here in the clear lets the next run find its machines with that run's own credentials.
import { isRecord } from "../../inputs/parse.js";
import { digest } from "../../support/identifiers.js";
import { type MachineSettings, providerKeyOf } from "../model/providerConfig.js";

const PLACE_KEYS = [
  "region",
  "location",
  "zone",
  "datacenter",
  "project",
  "subscriptionId",
  "resourceGroup",
  "clusterId",
];
// No dot or colon, so that whoever can write the record cannot point credentials at another host.
const PLAIN_NAME = /^[\w()/-]{1,300}$/;

export interface Location {
  provider: string;
  place: Record<string, string>;
  /** Too short to say anything about a secret in the settings. */
  checksum: string;
}

function fieldsOf(settings: MachineSettings): Record<string, unknown> {
  const own = settings[providerKeyOf(settings)];
  const fields = providerKeyOf(settings) === "custom" && isRecord(own) ? own.config : own;
  return isRecord(fields) ? fields : {};
}

function placeOf(fields: Record<string, unknown>): Record<string, string> {
  const named = PLACE_KEYS.flatMap((key) => (typeof fields[key] === "string" ? [[key, fields[key]] as const] : []));
  return Object.fromEntries(named.filter(([, value]) => PLAIN_NAME.test(value)));
}

export function locationOf(settings: MachineSettings): Location {
  return { provider: providerKeyOf(settings), place: placeOf(fieldsOf(settings)), checksum: digest(settings, 4) };
}

/** These settings, pointed at another place of the same provider. Nothing if that cannot be done for certain. */
export function relocate(
  settings: MachineSettings,
  { provider, place, checksum }: Location,
): MachineSettings | undefined {
  const own = settings[provider];
  if (!isRecord(own)) return undefined;
  if (Object.keys(place).length === 0)
    return provider !== "custom" || digest(settings, 4) === checksum ? settings : undefined;
  const fields = { ...fieldsOf(settings), ...placeOf(place) };
  return { [provider]: provider === "custom" ? { ...own, config: fields } : fields };
}

export function describeLocation({ provider, place }: Location): string {
  return [`machine.${provider}`, ...Object.entries(place).map(([key, value]) => `${key} ${value}`)].join(", ");
}

/** The id of the settings that stand in for ones that only an interrupted run had. */
export const relocatedId = (source: string): string => `${source}-relocated`;
