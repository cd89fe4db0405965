// A worklet has neither `atob` nor `Buffer`.
/** @param {string} text */
export function decode(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  if (globalThis.Buffer) return globalThis.Buffer.from(text, "base64");
  const digits = new Uint8Array(128);
  [..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"].forEach((letter, i) => {
    digits[letter.charCodeAt(0)] = i;
  });
  const length = text.endsWith("=") ? text.indexOf("=") : text.length;
  const bytes = new Uint8Array(Math.floor((length * 3) / 4));
  for (let i = 0, filled = 0, bits = 0, held = 0; i < length; i++) {
    bits = (bits << 6) | digits[text.charCodeAt(i)];
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes[filled++] = bits >> held;
  }
  return bytes;
}
