// The types of a model compiled by onnc-wasm. Generated: build again rather than edit.

/** A bare array will do where its length tells its shape. */
export type Feed<Data> = Data | { data: Data; shape?: readonly number[] };

export interface Inputs {
  /** float32 [number, 6] */
  "v0": Feed<Float32Array>;
}

export interface Outputs {
  /** float32 */
  "v1": { data: Float32Array; shape: [number, 4] };
  /** int64 */
  "v5": { data: BigInt64Array; shape: [2, number] };
}

/** The sizes that inputs leave open. */
export interface Sizes {
  "rows": number;
}

/** Arrays in the module's own memory: write the inputs, call `run`, read the outputs. */
export interface Views {
  readonly inputs: {
    readonly "v0": Float32Array;
  };
  /** Replaced, like `shapes`, by a run that changes an output's size. */
  readonly outputs: {
    readonly "v1": Float32Array;
    readonly "v5": BigInt64Array;
  };
  readonly shapes: { readonly [Name in keyof Outputs]: Outputs[Name]["shape"] };
  /** Copies and allocates nothing. */
  run(): void;
}

export interface Port<Name> {
  readonly name: Name;
  readonly dtype: string;
  /** A string names one of the model's `dimensions`. */
  readonly shape: readonly (number | string)[];
  readonly labels: readonly string[] | null;
}

export interface Model {
  readonly inputs: readonly Port<keyof Inputs>[];
  readonly outputs: readonly Port<keyof Outputs>[];
  readonly dimensions: readonly { name: string; low: number; high: number }[];
  /** How many threads share a run. */
  readonly threads: number;
  /** Checks the inputs, runs the model and returns copies of its outputs. */
  run(inputs: Inputs | Float32Array): Outputs;
  views(sizes: Sizes): Views;
  /** Ends the workers, and lets go of the memory. */
  close(): void;
}

/** A string is a URL or, in Node, a path. */
export type Source = string | URL | Response | ArrayBufferLike | ArrayBufferView;

export interface Options {
  /** The module, in place of the best one that lies beside the loader. */
  wasm?: Source | WebAssembly.Module | Promise<Source | WebAssembly.Module>;
  weights?: Source | Promise<Source>;
  /** The most threads to use, 1 by default. More need `--threads` and shared memory. */
  threads?: number;
  /** Called as the weights arrive, with counts of bytes. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
}

export function load(options?: Options): Promise<Model>;
