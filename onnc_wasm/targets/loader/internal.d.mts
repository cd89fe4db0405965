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
  files: Record<string, () => api.Source>;
  arrays: Record<string, Float32ArrayConstructor>;
  messages: string[];
  open?: typeof import("./open.mjs");
  stepWithState?: typeof import("./state.mjs").stepWithState;
  threading?: { maxThreads: number } & typeof import("./workers.mjs");
}

// docs/abi.md describes these two.
export type Manifest = Pick<api.Model, "inputs" | "outputs" | "dimensions"> &
  Pick<Build, "name" | "format"> & {
    weight_bytes: number;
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
export type OpenFile = { name: string; close?(): unknown } & (
  | { bytes: Uint8Array<ArrayBuffer> }
  | { response: Response }
  | { fs: typeof import("node:fs"); fd: number }
);
