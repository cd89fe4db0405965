// The types of the module that lists a bundle's models. No bundle holds this file.

export type Values = Float32Array;
export type Plain = { data: Values; shape: readonly number[] };
export type Feeds = Record<string, Plain>;
export type Metadata = { name: string; isTensor: true; type: string; shape: (number | string)[] };
export type Tie = { input: string; output: string; dtype: string; axis: number | null };
export type Change = Plain & { kept: number };

/** What is used of a build's loader. In a worker, its calls are asynchronous. */
export interface Model {
  state: Tie[];
  run(feeds: Feeds): Feeds | Promise<Feeds>;
  step(feeds: Feeds, state?: Feeds): Step | Promise<Step>;
  close(): unknown;
}
type Step = { outputs: Feeds; state: Record<string, Change> };

export interface Entry {
  load(options: object): Promise<Model>;
  inputs: Metadata[];
  outputs: Metadata[];
  /** The inputs that are declared with no axes. */
  scalars: string[];
  /** A file has these five; `data` holds the SHA-256 of each file of its external data. */
  name?: string;
  key?: string;
  size?: number;
  sha256?: string;
  data?: Record<string, string>;
  /** One of transformers.js's own models has these two. */
  operator?: string;
  hex?: string;
}

export const entries: Entry[];
