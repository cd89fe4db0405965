// The part of onnxruntime-web's types that a bundle implements, under the same names.

export interface TypedTensor<Type extends Tensor.Type> {
  readonly type: Type;
  readonly dims: readonly number[];
  readonly size: number;
  readonly data: Tensor.DataTypeMap[Type];
  readonly location: "cpu" | "none";
  getData(releaseData?: boolean): Promise<Tensor.DataTypeMap[Type]>;
  reshape(dims: readonly number[]): TypedTensor<Type>;
  dispose(): void;
}

export interface Tensor extends TypedTensor<Tensor.Type> {}

export namespace Tensor {
  export interface DataTypeMap {
    float32: Float32Array;
    float64: Float64Array;
    /** A `Float16Array`, where the engine has one. */
    float16: Uint16Array;
    int8: Int8Array;
    int16: Int16Array;
    int32: Int32Array;
    int64: BigInt64Array;
    uint8: Uint8Array;
    uint16: Uint16Array;
    uint32: Uint32Array;
    uint64: BigUint64Array;
    bool: Uint8Array;
    string: string[];
  }
  export type Type = keyof DataTypeMap;
  export type DataType = DataTypeMap[Type];
}

type Dims = readonly number[];
type Convertible<Type> = Type extends "string"
  ? readonly string[]
  : Type extends "bool"
    ? readonly (boolean | number)[]
    : Type extends "int64" | "uint64"
      ? readonly (bigint | number)[]
      : readonly number[] | (Type extends "uint8" ? Uint8ClampedArray : never);
type Inferable = Exclude<Tensor.Type, "bool" | "float16">;
type TypeOf<Data> = {
  [Type in Inferable]: Data extends Tensor.DataTypeMap[Type] ? Type : never;
}[Inferable];

export interface TensorConstructor {
  new <Type extends Tensor.Type>(
    type: Type,
    data: Tensor.DataTypeMap[Type] | Convertible<Type>,
    dims?: Dims,
  ): TypedTensor<Type>;
  new <Data extends Tensor.DataType>(data: Data, dims?: Dims): TypedTensor<TypeOf<Data>>;
  new (data: Uint8ClampedArray, dims?: Dims): TypedTensor<"uint8">;
  new (data: readonly string[], dims?: Dims): TypedTensor<"string">;
  new (data: readonly boolean[], dims?: Dims): TypedTensor<"bool">;
}

export const Tensor: TensorConstructor;
export type OnnxValue = Tensor;

export interface InferenceSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  run(
    feeds: InferenceSession.FeedsType,
    options?: InferenceSession.RunOptions,
  ): Promise<InferenceSession.ReturnType>;
  run(
    feeds: InferenceSession.FeedsType,
    fetches: InferenceSession.FetchesType,
    options?: InferenceSession.RunOptions,
  ): Promise<InferenceSession.ReturnType>;
  release(): Promise<void>;
  /** Does nothing, like `endProfiling`. */
  startProfiling(): void;
  endProfiling(): void;
}

export namespace InferenceSession {
  export type OnnxValueMapType = { readonly [name: string]: OnnxValue };
  export type NullableOnnxValueMapType = { readonly [name: string]: OnnxValue | null };
  export type FeedsType = OnnxValueMapType;
  export type FetchesType = readonly string[] | NullableOnnxValueMapType;
  export type ReturnType = OnnxValueMapType;
  export interface TensorValueMetadata {
    readonly name: string;
    readonly isTensor: true;
    readonly type: Tensor.Type;
    readonly shape: readonly (number | string)[];
  }
  export type ValueMetadata = TensorValueMetadata;
  /** Only `externalData` is read, to tell which model is meant. */
  export interface SessionOptions {
    externalData?: readonly unknown[];
    [option: string]: unknown;
  }
  /** Only `terminate` has an effect: it refuses the run. */
  export interface RunOptions {
    logSeverityLevel?: number;
    logVerbosityLevel?: number;
    terminate?: boolean;
    tag?: string;
    extra?: Record<string, unknown>;
  }
}

export interface InferenceSessionFactory {
  /** From a file that was bundled, or its stand-in: a URL, a path in Node, or the bytes. */
  create(
    model: string | { readonly href: string } | ArrayBufferLike | Uint8Array,
    options?: InferenceSession.SessionOptions,
  ): Promise<InferenceSession>;
  create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number,
    options?: InferenceSession.SessionOptions,
  ): Promise<InferenceSession>;
}

export const InferenceSession: InferenceSessionFactory;

/** Only the flags that are named in `wasm` have an effect, on sessions that are created later. */
export interface Env {
  logLevel?: "verbose" | "info" | "warning" | "error" | "fatal";
  debug?: boolean;
  trace?: boolean;
  readonly versions: { readonly common: string; readonly web?: string };
  readonly wasm: {
    numThreads?: number;
    proxy?: boolean;
    worker?: boolean;
    [flag: string]: unknown;
  };
  readonly webgl: Record<string, unknown>;
  readonly webgpu: Record<string, unknown>;
}

export const env: Env;

declare const ort: {
  env: Env;
  InferenceSession: InferenceSessionFactory;
  Tensor: TensorConstructor;
};
export default ort;
