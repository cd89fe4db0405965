// onnxruntime's Tensor, for data on the CPU.

/** @type {Record<string, any>} */
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
  float16: globalThis.Float16Array ?? Uint16Array,
};

// Unlike `instanceof`, this holds for an array from another realm.
const kindOf = (data) => data?.[Symbol.toStringTag];

/** @param {readonly number[]} dims */
export const sizeOf = (dims) => dims.reduce((a, b) => a * b, 1);

function inferredType(data) {
  if (Array.isArray(data)) {
    if (typeof data[0] === "string") return "string";
    if (typeof data[0] === "boolean") return "bool";
  }
  const kind = kindOf(data)?.replace("Clamped", "");
  const type = Object.keys(ARRAYS).find((type) => ARRAYS[type].name === kind);
  if (type) return type;
  throw new TypeError("a tensor's type can be told only from a typed array, strings or booleans");
}

function converted(type, data) {
  if (type === "string") {
    if (Array.isArray(data)) return data;
    throw new TypeError("a string tensor takes an array of strings");
  }
  if (!Object.hasOwn(ARRAYS, type)) throw new TypeError(`unsupported tensor type: ${type}`);
  const [Kind, kind] = [ARRAYS[type], kindOf(data)];
  if (kind === Kind.name) return data;
  if (type === "float16" && kind === "Uint16Array")
    return new Kind(data.buffer, data.byteOffset, data.length);
  if (type === "uint8" && kind === "Uint8ClampedArray") return Kind.from(data);
  // Numbers would be taken for the bits of halves.
  if (Array.isArray(data) && !(type === "float16" && Kind === Uint16Array))
    return Kind.from(data, type.endsWith("int64") ? BigInt : undefined);
  throw new TypeError(`a ${type} tensor takes a ${Kind.name}`);
}

export class Tensor {
  constructor(type, data, dims) {
    if (typeof type !== "string") [type, data, dims] = [inferredType(type), type, data];
    // Libraries reach for these two by onnxruntime's names.
    this.cpuData = converted(type, data);
    this.dataLocation = "cpu";
    /** @type {string} */
    this.type = type;
    /** @type {readonly number[]} */
    this.dims = dims === undefined ? [data.length] : dims;
    if (!Array.isArray(this.dims) || !this.dims.every((n) => Number.isSafeInteger(n) && n >= 0))
      throw new TypeError(`a tensor's dims must be an array of whole numbers, not [${dims}]`);
    this.size = sizeOf(this.dims);
    if (this.size !== data.length)
      throw new Error(`the dims [${dims}] take ${this.size} values, not ${data.length}`);
  }

  // transformers.js makes its tensors with onnxruntime-common's class, and tests them against ours.
  static [Symbol.hasInstance](value) {
    return typeof value?.getData === "function" && Array.isArray(value.dims);
  }

  get location() {
    return this.dataLocation;
  }

  get data() {
    if (this.dataLocation === "none") throw new Error("the tensor is disposed");
    return this.cpuData;
  }

  async getData() {
    return this.data;
  }

  /** @param {readonly number[]} dims */
  reshape(dims) {
    return new Tensor(this.type, this.data, dims);
  }

  dispose() {
    this.cpuData = undefined;
    this.dataLocation = "none";
  }
}
