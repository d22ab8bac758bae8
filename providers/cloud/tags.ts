import { createHash } from "node:crypto";
import type { MachineInfo } from "../contract.js";

export type Tags = Record<string, string>;
export type Identity = Pick<MachineInfo, "name" | "owner" | "revision">;

/** A stored format: running machines carry these. They are also valid Compute Engine labels. */
export const TAG = {
  format: "muster-format",
  name: "muster-name",
  owner: "muster-owner",
  revision: "muster-revision",
} as const;

const FORMAT = "1";
/** Tags named with this and a number hold a digest of each key that came from the user's settings. */
const LEDGER = "muster-keys-";
const DIGEST_LENGTH = 7;

/** What a cloud allows in tags. */
export interface TagRules {
  maxValueLength: number;
  /** Whether keys that differ only in case are the same key. */
  ignoreCase?: boolean;
}

/** Every tag of a new machine. */
export function tagsForNewMachine({ name, owner, revision }: Identity, userTags: Tags, rules: TagRules): Tags {
  const identity = { [TAG.format]: FORMAT, [TAG.name]: name, [TAG.owner]: owner, [TAG.revision]: revision };
  return { ...userTags, ...ledgerOf(userTags, rules), ...identity };
}

/** Who a machine is, if it belongs to this owner. */
export function identityOf(tags: Partial<Tags> | null | undefined, owner: string): Identity | undefined {
  const name = tags?.[TAG.name];
  if (!tags || tags[TAG.owner] !== owner || !name) return undefined;
  if (Number(tags[TAG.format]) > Number(FORMAT)) {
    throw new Error(`Machine ${name} was made by a newer version of Muster; upgrade pulumi-muster`);
  }
  return { name, owner, revision: tags[TAG.revision] ?? "" };
}

/** To take such a machine for absent would leave it running, and to delete it would be a guess. */
export function lostItsTags(machine: string): Error {
  return new Error(
    `${machine} no longer has this pool's muster- tags, so it is left alone. Put them back, or delete it yourself`,
  );
}

export interface TagUpdate {
  set: Tags;
  /** Where these take a call of their own, make it first: `set` forgets that the keys were ours. */
  remove: string[];
  /** All tags afterwards, for a cloud that replaces them whole. */
  result: Tags;
}

/** What makes a machine carry the user's tags and none that they took out, or nothing. Other people's tags stay. */
export function tagUpdate(current: Tags, userTags: Tags, rules: TagRules): TagUpdate | undefined {
  const fold = (key: string) => (rules.ignoreCase ? key.toLowerCase() : key);
  const wanted = { ...userTags, ...ledgerOf(userTags, rules) };
  const wantedKeys = new Set(Object.keys(wanted).map(fold));
  const entries = Object.entries(current);
  const values = new Map(entries.map(([key, value]) => [fold(key), value]));
  const ours = new Set(entries.flatMap(([key, value]) => (key.startsWith(LEDGER) ? chunks(value, DIGEST_LENGTH) : [])));

  const set = Object.entries(wanted).filter(([key, value]) => values.get(fold(key)) !== value);
  const remove = Object.keys(current).filter(
    (key) => !wantedKeys.has(fold(key)) && (key.startsWith(LEDGER) || ours.has(digest(key, rules))),
  );
  if (set.length === 0 && remove.length === 0) return undefined;
  const kept = entries.filter(([key]) => !remove.includes(key) && !wantedKeys.has(fold(key)));
  return { set: Object.fromEntries(set), remove, result: { ...Object.fromEntries(kept), ...wanted } };
}

/** How many tags a user may set where a machine can have `limit`, and the provider sets `reserved` of its own. */
export function roomForUserTags(limit: number, rules: TagRules, reserved = 0): number {
  const room = limit - reserved - Object.keys(TAG).length;
  return room - Math.ceil(room / (digestsPerTag(rules) + 1));
}

// Digests, because the keys themselves would not fit in a value or be allowed there.
function ledgerOf(userTags: Tags, rules: TagRules): Tags {
  const digests = Object.keys(userTags).map((key) => digest(key, rules));
  const values = chunks(digests.sort().join(""), digestsPerTag(rules) * DIGEST_LENGTH);
  return Object.fromEntries(values.map((value, index) => [`${LEDGER}${index}`, value]));
}

function digestsPerTag({ maxValueLength }: TagRules): number {
  return Math.floor(maxValueLength / DIGEST_LENGTH);
}

function digest(key: string, { ignoreCase }: TagRules): string {
  const hash = createHash("sha256").update(ignoreCase ? key.toLowerCase() : key);
  return hash.digest().readUIntBE(0, 6).toString(36).padStart(DIGEST_LENGTH, "0").slice(-DIGEST_LENGTH);
}

function chunks(text: string, length: number): string[] {
  return text.match(new RegExp(`.{1,${length}}`, "g")) ?? [];
}
