import type { BareInput, Inputs, InputViews, Outputs, OutputViews, Sizes } from "./internal.mjs";

/** A bare array will do where its length tells its shape. */
export type Feed<Data> = Data | { data: Data; shape?: readonly number[] };
/** A `Float16Array`, where the engine has one. */
export type Halves = ArrayBufferView & { readonly [Symbol.toStringTag]: "Float16Array" };
/** Over an `ArrayBuffer` and never a shared one, said so that any TypeScript can read it. */
export type Copy<Data extends { slice(): unknown }> = ReturnType<Data["slice"]>;

/** Arrays in the module's own memory: write the inputs, call `run`, read the outputs. */
export interface Views {
  /** With open sizes, replaced when the memory grows: keep the views, and not their arrays. */
  readonly inputs: InputViews;
  /** Replaced, like `shapes`, by a run that changes an output's size or place. */
  readonly outputs: OutputViews;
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
  /** A dimension that says how many of the last axes an output has in each run. */
  readonly rank?: string | null;
}

export interface Dimension {
  readonly name: string;
  readonly low: number;
  readonly high: number;
  /** The dimension that this one equals, unless a shape or a length says otherwise. */
  readonly like?: string | null;
  /** Of an input's open size: what the build was tuned for. */
  readonly typical?: number | null;
}

/** An input that stays in the module, and the output that feeds it on the next run. */
export interface Tie {
  readonly input: string;
  readonly output: string;
  readonly dtype: string;
  readonly shape: readonly (number | string)[];
  /** The axis along which it grows, and the dimension that says how far it has room to. */
  readonly axis: number | null;
  readonly room: string | null;
  readonly is_cache: boolean;
}

/** Parts of the state, by their inputs' names. */
export type State<More = unknown> = Record<
  string,
  { data: ArrayBufferView; shape: readonly number[] } & More
>;

export interface Model {
  readonly inputs: readonly Port<keyof Inputs>[];
  readonly outputs: readonly Port<keyof Outputs>[];
  readonly dimensions: readonly Dimension[];
  readonly state: readonly Tie[];
  /** The strings that the model knows. In `views`, a string is its index here. */
  readonly words: readonly string[];
  /** How many threads share a run. */
  readonly threads: number;
  /** Checks the inputs, runs the model and returns copies of its outputs. */
  run(inputs: Inputs | BareInput): Outputs;
  /** A run, from `state` if that is given. It also returns each part from position `kept` on. */
  step(inputs: Inputs, state?: State): { outputs: Outputs; state: State<{ kept: number }> };
  views(...sizes: keyof Sizes extends never ? [] : [sizes: Sizes]): Views;
  /** Starts the state anew: zeros, empty along any axis that grows, and for any batch. */
  reset(): void;
  /** Cuts the caches back to their first `length` positions. */
  truncate(length: number): void;
  /** Ends the workers, and lets go of the memory. */
  close(): void;
}

/** A model in a worker. Calls take effect in the order in which they are made. */
export interface WorkerModel extends Omit<Model, "run" | "step" | "views" | "reset" | "truncate"> {
  /** Rejects as soon as the `AbortSignal` aborts, and leaves the state as it was. */
  run(
    inputs: Inputs | BareInput,
    options?: { signal?: { readonly aborted: boolean } },
  ): Promise<Outputs>;
  step(inputs: Inputs, state?: State): Promise<ReturnType<Model["step"]>>;
  reset(): Promise<void>;
  truncate(length: number): Promise<void>;
}

/** A string is a URL or, in Node, a path. No type here needs the DOM's library or Node's. */
export type Source =
  | string
  | { readonly href: string }
  | { readonly ok: boolean; arrayBuffer(): Promise<ArrayBuffer> }
  | ArrayBufferLike
  | ArrayBufferView;

export interface Options {
  /** A source or a `WebAssembly.Module`, in place of the best module beside the loader. */
  wasm?: Source | object | Promise<Source | object>;
  /** All of the weights, or each of their parts in order. */
  weights?: Source | Promise<Source> | readonly (Source | Promise<Source>)[];
  /** Whether a browser keeps the weights that it fetches in its Cache Storage. True by default. */
  cache?: boolean;
  /** The most threads to use, 1 by default. More need `--threads` and shared memory. */
  threads?: number;
  /** Fixes the random numbers that the model draws. Without it, each load draws others. */
  seed?: number | bigint;
  /** The most bytes that the model may hold, its weights included. A run that needs more throws. */
  maxMemory?: number;
  /** Called as the weights arrive, with counts of bytes. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
}

export function load<InWorker extends boolean>(
  options: Options & { worker: InWorker },
): Promise<InWorker extends true ? WorkerModel : Model>;
export function load(options?: Options): Promise<Model>;
