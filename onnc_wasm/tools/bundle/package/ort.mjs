// onnxruntime-web's API over the builds of this bundle.

import { env, InferenceSession } from "./runtime/session.mjs";
import { Tensor } from "./runtime/tensor.mjs";

export { env, InferenceSession, Tensor };
export default { env, InferenceSession, Tensor };
