import { isUtf8 } from "node:buffer";
import { readFileSync, statSync } from "node:fs";
import { resolvePath } from "../../inputs/fields.js";
import { InputError, type InputFailure, isRecord } from "../../inputs/parse.js";
import type { PrivateText } from "./helm.js";
import { parseDocuments } from "./helmYaml.js";

// Helm keeps a release, values included, compressed in one Secret of at most 1 MiB.
const LARGEST_FILE = 16 * 1024 * 1024;
const UTF_16: Record<string, string> = { fffe: "utf-16le", feff: "utf-16be" };

export type Values = Record<string, unknown>;
/** Keys and indexes that lead into a value. */
export type Path = (string | number)[];

export interface ValuesFile extends PrivateText {
  /** The same for files that differ only in line ends, or as JSON in layout. Part of a release's fingerprint. */
  canonical: string;
  /** Set if the file is not valid text, in which case `content` must not be installed. */
  failure?: InputFailure;
}

/** The files for Helm's `--values`, weakest first. Helm parses and merges them, so they mean what they mean to Helm. */
export function loadValues(valuesFiles: string[] = [], values: Values = {}): ValuesFile[] {
  return [...valuesFiles.map(readValuesFile), inlineValues(values)];
}

export function inlineValues(values: Values): ValuesFile {
  const canonical = asYaml(values);
  // Helm 4 drops a last line that has no line end and fills its buffer exactly.
  return { label: "values", content: `${canonical}\n`, canonical };
}

function readValuesFile(path: string, index: number): ValuesFile {
  const property = `valuesFiles[${index}]`;
  const bytes = readBytes(resolvePath(path), property);
  // Windows PowerShell writes UTF-16, which Helm 3 reads and Helm 4 does not.
  const encoding = UTF_16[bytes.subarray(0, 2).toString("hex")];
  const text = new TextDecoder(encoding).decode(bytes);
  const json = asYamlIfJson(text);
  // Helm reads JSON as YAML, which lacks these escapes.
  const content = json !== undefined && /\\(\/|ud[89a-f])/i.test(text) ? `${json}\n` : text;
  const file = { label: path, content, canonical: json ?? text.replace(/\r\n?/g, "\n") };
  if (encoding ? !text.includes("\ufffd") : isUtf8(bytes)) return file;
  const line = text.slice(0, text.indexOf("\ufffd")).split("\n").length;
  const reason = `${resolvePath(path)} is not valid ${encoding ? "UTF-16" : "UTF-8"} at line ${line}. Save it as UTF-8`;
  return { ...file, failure: { property, reason } };
}

function readBytes(path: string, property: string): Buffer {
  let reason = `${path} is larger than 16 MiB, which no release can hold`;
  try {
    if (statSync(path).size <= LARGEST_FILE) return readFileSync(path);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    reason = code === "ENOENT" ? `there is no file ${path}` : `cannot read ${path} (${code})`;
  }
  throw new InputError([{ property, reason }]);
}

function asYamlIfJson(text: string): string | undefined {
  try {
    return asYaml(JSON.parse(text));
  } catch {
    return undefined;
  }
}

/** JSON with sorted keys, and with the characters escaped that YAML forbids or takes for line breaks. */
function asYaml(values: unknown): string {
  const sorted = (_: string, value: unknown) =>
    isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return JSON.stringify(values, sorted).replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** What Helm will store as the release's values, for a preview. Helm 3 reads only the first document of a file. */
export function mergeValues(files: PrivateText[], helmMajor: number): Values {
  const merge = (base: Values, over: Values): Values => {
    const merged = Object.entries(over).map(([key, value]): [string, unknown] => {
      const under = Object.hasOwn(base, key) ? base[key] : undefined;
      return [key, isRecord(under) && isRecord(value) ? merge(under, value) : value];
    });
    return { ...base, ...Object.fromEntries(merged) };
  };
  return files
    .flatMap(({ content }) => parseDocuments(content).slice(0, helmMajor === 3 ? 1 : undefined))
    .filter(isRecord)
    .reduce(merge, {});
}

export function valueAt(root: unknown, path: Path): unknown {
  const step = (value: unknown, key: string | number): unknown =>
    typeof value === "object" && value !== null ? Reflect.get(value, key) : undefined;
  return path.reduce(step, root);
}
