// The global `crypto`.
(host) => {
  const crypto = {
    getRandomValues(array) {
      new Uint8Array(array.buffer, array.byteOffset, array.byteLength).set(host.random(array.byteLength));
      return array;
    },
    randomUUID() {
      const bytes = host.random(16);
      // The version and the variant.
      bytes[6] = 0x40 | (bytes[6] & 0x0f);
      bytes[8] = 0x80 | (bytes[8] & 0x3f);
      return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
    },
    get subtle() {
      return host.load("web/subtle").subtle;
    },
  };

  class CryptoKey {
    get [Symbol.toStringTag]() {
      return "CryptoKey";
    }
  }

  return { crypto, CryptoKey };
};
