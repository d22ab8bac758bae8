/** Where a run tells its user what is going on. */
export interface Log {
  /** Replaces the status on the component's row. */
  progress(message: string): void;
  /** Stays in the output. */
  info(message: string): void;
  warn(message: string): void;
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return typeof error === "object" && error !== null && "message" in error ? String(error.message) : String(error);
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first few items, then how many more there are. */
export function abridged(items: string[], most = 5, separator = ", "): string {
  const more = items.length > most ? [`and ${items.length - most} more`] : [];
  return [...items.slice(0, most), ...more].join(separator);
}
