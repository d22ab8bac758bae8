declare function describe(title: string, define: () => void): void;
declare function it(title: string, test: () => unknown): void;
declare function before(prepare: () => unknown): void;
