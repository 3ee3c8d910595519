// Bytes, as the host takes them.
(host) => ({
  isBinary: (data) => ArrayBuffer.isView(data) || data instanceof ArrayBuffer,

  // Shares the memory of binary data. Anything else is text.
  toBytes(data = "") {
    if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    return data instanceof ArrayBuffer ? new Uint8Array(data) : host.encode(String(data).toWellFormed());
  },

  concat(parts) {
    const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
    let start = 0;
    for (const part of parts) {
      whole.set(part, start);
      start += part.length;
    }
    return whole;
  },
});
