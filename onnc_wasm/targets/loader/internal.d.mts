// The types that the loader's modules are checked with. No build holds this file.

import type * as api from "./api.mjs";

/** Any typed array. TypeScript has no type for all of them that `set` can be called on. */
export type Values = Float32Array;
export type Port = api.Port<string>;
export type Tensor = { data: Values; shape?: readonly number[] };

// A build declares these with its model's own names.
export type Inputs = Record<string, api.Feed<Values>>;
export type BareInput = Values;
export type Outputs = Record<string, { data: Values | string[]; shape: number[] }>;
export type Sizes = Record<string, number>;
export type InputViews = Record<string, Values>;
export type OutputViews = InputViews;

/** What is generated for each model. */
export interface Build {
  name: string;
  format: number;
  /** The SHA-256 in the weight file's header. */
  hash: string;
  /** Tells this build from any other. An embedded one has none. */
  id: string;
  files: Record<string, () => api.Source>;
  weights(): api.Source[];
  arrays: Record<string, Float32ArrayConstructor>;
  messages: string[];
  /** The text of worker.mjs. */
  worker: string;
  open?: typeof import("./open.mjs");
  stepWithState?: typeof import("./state.mjs").stepWithState;
  threading?: { maxThreads: number } & typeof import("./pool.mjs");
}

// docs/abi.md describes these two.
export type Manifest = Pick<api.Model, "inputs" | "outputs" | "dimensions"> &
  Pick<Build, "name" | "format"> & {
    weight_bytes: number;
    part_bytes?: number;
    shared_pages: number;
    is_random?: boolean;
    words?: string[];
    state?: api.Tie[];
  };
export type Exports = Record<string, (...numbers: number[]) => number> & {
  memory: WebAssembly.Memory;
};

export type Pool = { threads: number; stop(): void };
export type Instance = { exports: Exports; memory: WebAssembly.Memory; pool?: Pool };
export type Settings = api.Options & { threads: number; maxMemory: number; worker?: boolean };
export type Loaded = Awaited<ReturnType<typeof import("./load.mjs").start>>;

/** What loading needs of an instance, on this thread or in a worker. */
export interface Host {
  /** Of its memory, in bytes. */
  size: number;
  /** A view of the weights' place, where this thread can have one. */
  room?(offset: number, length: number): Uint8Array;
  write(chunk: Uint8Array, offset: number): unknown;
  /** Calls an export, if the module has it. Gives a status in words, or "" for none. */
  call(name: string, argument?: number | bigint): string | Promise<string>;
}

export interface Link {
  // biome-ignore lint/suspicious/noExplicitAny: each command has its own kind of reply.
  ask(message: unknown, transfer?: ArrayBufferLike[]): Promise<any>;
  stop(): void;
}

/** What a worker knows of its model. An output has `bytes` times these entries of the sizes. */
export interface Layout {
  messages: string[];
  sizeCount: number;
  outputs: { bytes: number; factors: number[] }[];
}

/** The manifest's state and the names of its dimensions, and the name of each dtype's array. */
export interface StateLayout {
  ties: readonly api.Tie[];
  names: string[];
  kinds: Record<string, string>;
}

export type OpenFile = {
  name: string;
  close?(): unknown;
  /** Of a file that is in the browser's cache, or with `storing` on its way there. */
  evict?(): Promise<unknown>;
  storing?: Promise<void>;
} & (
  | { bytes: Uint8Array<ArrayBuffer> }
  | { response: Response }
  | { fs: typeof import("node:fs"); fd: number }
);
