import { statSync } from "node:fs";
import { parseAllDocuments, visit } from "yaml";
import { resolvePath } from "../../inputs/fields.js";
import { InputError } from "../../inputs/parse.js";
import { readTextFile } from "../../inputs/textFile.js";
import type { PrivateText } from "./helm.js";

// Helm keeps a release, values included, compressed in one Secret of at most 1 MiB.
const LARGEST_FILE = 16 * 1024 * 1024;
const HIDDEN = "[hidden]";
/** Hiding anything shorter would blot out ordinary words. */
const SHORTEST_HIDDEN = 6;
const LONGEST_MESSAGE = 2000;

/** The files for Helm's `--values`, weakest first. Helm parses and merges them, so they mean what they mean to Helm. */
export function loadValues(valuesFiles: string[] = [], values: Record<string, unknown> = {}): PrivateText[] {
  const files = valuesFiles.map((path, index) => ({ label: path, content: readValuesFile(path, index) }));
  return [...files, { label: "values", content: asYaml(values) }];
}

function readValuesFile(path: string, index: number): string {
  const absolute = resolvePath(path);
  let reason = `${absolute} is larger than 16 MiB, which no release can hold`;
  try {
    if (statSync(absolute).size <= LARGEST_FILE) return normalised(readTextFile(absolute));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    reason = code === "ENOENT" ? `there is no file ${absolute}` : `cannot read ${absolute} (${code})`;
  }
  throw new InputError([{ property: `valuesFiles[${index}]`, reason }]);
}

/** Helm reads a JSON file as YAML, which lacks some of the escapes that JSON libraries write. */
function normalised(text: string): string {
  try {
    return asYaml(JSON.parse(text));
  } catch {
    return text.replace(/\r\n?/g, "\n");
  }
}

/** JSON with sorted keys, and with the characters escaped that YAML forbids or takes for line breaks. */
function asYaml(values: unknown): string {
  const sorted = (_: string, value: unknown) =>
    typeof value === "object" && value !== null && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return JSON.stringify(values, sorted).replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/**
 * Helm's message without the values that it quotes. Which of them are secret is not known here, so all are hidden but
 * those in `keep`.
 */
export function withoutValues(message: string, values: PrivateText[], keep: string[] = []): string {
  const spellings = values
    .flatMap(({ content }) => scalarsOf(content))
    .flatMap((value) => [value, ...value.split("\n").map((line) => line.trim())])
    .filter((value) => value.length >= SHORTEST_HIDDEN && !keep.includes(value))
    .flatMap((value) => [value, JSON.stringify(value).slice(1, -1), Buffer.from(value).toString("base64")])
    .sort((a, b) => b.length - a.length);
  const text = spellings
    .reduce((rest, spelling) => rest.replaceAll(spelling, HIDDEN), message)
    // The API server answers a bad patch by quoting the whole object, with any Secret data that the chart made up.
    .replace(/Invalid value: "(\{|map\[)(\\.|[^"\\])*"/g, `Invalid value: ${HIDDEN}`);
  return text.length > LONGEST_MESSAGE ? `${text.slice(0, LONGEST_MESSAGE)}…` : text;
}

function scalarsOf(yaml: string): string[] {
  const scalars: string[] = [];
  for (const document of parseAllDocuments(yaml, { schema: "failsafe", uniqueKeys: false })) {
    visit(document, { Scalar: (role, { value }) => void (role !== "key" && scalars.push(String(value))) });
  }
  return scalars;
}
