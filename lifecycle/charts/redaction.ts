import { isRecord } from "../../inputs/parse.js";
import type { KubeObject } from "../../kube/kinds.js";
import { findSpellings, type Span } from "./spellings.js";

export const HIDDEN = "[hidden]";
const LONGEST_MESSAGE = 2000;

/** Where Helm and the API server quote what they were given, too mangled to be recognised. */
const QUOTATIONS = [
  // A bad patch is answered with the whole object.
  /(?<=Invalid value: )"(\{|map\[)[^\\"]*(\\.[^\\"]*)*"/g,
  /(?<=Invalid value: )(\[\]byte\{[^}]*\}|\{".*\}(?=: ))/g,
  /(?<=anchor ')[^']*(?=')/g,
  /(?<=cannot (unmarshal|decode) !\S* `)[^]*?(?=` (into|as) )/g,
  /(?<=invalid map key: |unsupported map key of type: ).*/g,
];

/** Every text and number in a value. */
export function scalarsOf(value: unknown): string[] {
  if (typeof value === "object" && value !== null) return Object.values(value).flatMap(scalarsOf);
  return typeof value === "string" || typeof value === "number" ? [String(value)] : [];
}

export const isSecretObject = ({ apiVersion, kind }: KubeObject) => apiVersion === "v1" && kind === "Secret";

/** The data of the Secrets among the objects, as written and decoded. */
export function secretDataOf(objects: KubeObject[]): string[] {
  return objects.filter(isSecretObject).flatMap((secret: KubeObject & { data?: unknown; stringData?: unknown }) => {
    const encoded = scalarsOf(secret.data);
    const decoded = encoded.map((text) => Buffer.from(text, "base64").toString());
    return [...encoded, ...decoded, ...scalarsOf(secret.stringData)];
  });
}

function imagesOf(value: unknown): string[] {
  if (Array.isArray(value)) return value.flatMap(imagesOf);
  if (!isRecord(value)) return [];
  const containers = [value.containers, value.initContainers].flat().filter(isRecord);
  return [...containers.flatMap(({ image }) => scalarsOf(image)), ...Object.values(value).flatMap(imagesOf)];
}

/** Keeps one release's secrets out of what is printed. It reads its sources only when there is something to print. */
export class Redactor {
  private readonly secrets: string[] = [];
  private readonly values: (() => unknown)[] = [];
  private readonly objects: (() => KubeObject[])[] = [];

  /** `names` are in plain state anyway. */
  constructor(private readonly names: string[] = []) {}

  /** What is known to be secret. */
  addSecrets(value: unknown): void {
    for (const scalar of scalarsOf(value)) this.secrets.push(scalar);
  }

  /** What may be secret, since programs need not mark their passwords. */
  addValues(read: () => unknown): void {
    this.values.push(read);
  }

  /** A chart's objects, for the data of its Secrets and the names that may be shown. */
  addObjects(read: () => KubeObject[]): void {
    let objects: KubeObject[] | undefined;
    this.objects.push(() => (objects ??= read()));
  }

  /** For Muster's own words, which quote no value but may name an object after one. */
  withoutSecrets(text: string): string {
    if (this.secrets.length === 0) return text;
    return blot(text, outside(text, this.alwaysShown(), findSpellings(text, this.secrets, "likely")));
  }

  /** For what Helm or the cluster said, which may quote anything. */
  withoutValues(message: string): string {
    const objects = this.objects.flatMap((read) => read());
    const whole = QUOTATIONS.reduce((rest, pattern) => rest.replace(pattern, HIDDEN), message);
    // It is cut twice, so that the end of what is shown was searched with what follows it.
    const text = whole.slice(0, 2 * LONGEST_MESSAGE);
    const names = objects.flatMap(({ metadata }) => scalarsOf([metadata?.name, metadata?.namespace]));
    const shown = [...this.alwaysShown(), ...names.filter((name) => /^[a-z0-9.:-]+$/.test(name)), ...imagesOf(objects)];
    const values = this.values.flatMap((read) => scalarsOf(read()));
    const redacted = blot(text, [
      ...outside(text, this.alwaysShown(), findSpellings(text, this.secrets, "certain")),
      ...outside(text, shown, findSpellings(text, secretDataOf(objects), "certain")),
      ...outside(text, shown, findSpellings(text, values, "likely")),
    ]);
    const isLong = redacted.length > LONGEST_MESSAGE || whole.length > text.length;
    return isLong ? `${redacted.slice(0, LONGEST_MESSAGE)}…` : redacted;
  }

  private alwaysShown(): string[] {
    const kinds = this.objects.flatMap((read) => read().flatMap(({ kind }) => kind ?? []));
    return [HIDDEN, ...this.names, ...kinds];
  }
}

/** The spans that do not lie within one of the words. */
function outside(text: string, words: string[], spans: Span[]): Span[] {
  const distinct = [...new Set(words)];
  const isWithin = ({ start, end }: Span, word: string) => {
    const at = text.lastIndexOf(word, start);
    return at >= 0 && at + word.length >= end;
  };
  return spans.filter((span) => !distinct.some((word) => isWithin(span, word)));
}

export function blot(text: string, spans: Span[]): string {
  let result = "";
  let done = -1;
  for (const { start, end } of spans.toSorted((a, b) => a.start - b.start)) {
    if (start > done) result += text.slice(Math.max(done, 0), start) + HIDDEN;
    done = Math.max(done, end);
  }
  return result + text.slice(Math.max(done, 0));
}
