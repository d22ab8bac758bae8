export const EXIT = { failed: 1, usage: 2, notFound: 3 } as const;

/** An argument names no component or Node, or more than one. */
export class NotFound extends Error {}

export class NoSuchPool extends NotFound {}
