// `crypto.subtle`, as far as it goes with hashes: digests, HMAC, PBKDF2 and HKDF.
(host) => {
  const { concat, isBinary, toBytes } = host.load("bytes");
  const { CryptoKey } = host.load("web/crypto");
  const HASHES = { "SHA-1": "sha1", "SHA-256": "sha256", "SHA-384": "sha384", "SHA-512": "sha512" };
  const secrets = new WeakMap();
  const refuse = (what) => new DOMException(`${what} is not supported here`, "NotSupportedError");
  const toBuffer = (bytes) => bytes.slice().buffer;

  function binary(data) {
    if (!isBinary(data)) throw new TypeError("the data must be an ArrayBuffer or a typed array");
    return toBytes(data);
  }

  function nameOf(algorithm, known) {
    const name = String(algorithm?.name ?? algorithm).toUpperCase();
    if (!known.includes(name)) throw refuse(`the algorithm ${name}`);
    return name;
  }
  const hashName = (algorithm) => nameOf(algorithm, Object.keys(HASHES));
  const hashOf = (algorithm) => HASHES[hashName(algorithm)];
  // An HMAC key is as long as its hash's block, unless it says otherwise.
  const keyBits = ({ hash, length }) => length ?? (["sha1", "sha256"].includes(hashOf(hash)) ? 512 : 1024);

  function secretOf(key, name, usage) {
    if (!secrets.has(key)) throw new TypeError("the key must be a CryptoKey");
    if (key.algorithm.name !== name || !key.usages.includes(usage)) {
      throw new DOMException(`the key is not for ${usage} with ${name}`, "InvalidAccessError");
    }
    return secrets.get(key);
  }

  function makeKey(secret, given, extractable, usages) {
    const name = nameOf(given, ["HMAC", "PBKDF2", "HKDF"]);
    const algorithm = { name };
    if (name === "HMAC") {
      if (secret.length === 0) throw new DOMException("an HMAC key cannot be empty", "DataError");
      Object.assign(algorithm, { hash: { name: hashName(given.hash) }, length: secret.length * 8 });
    }
    const key = Object.assign(new CryptoKey(), { type: "secret", extractable, algorithm, usages: [...usages] });
    secrets.set(key, secret.slice());
    return key;
  }

  function mac(algorithm, key, data, usage) {
    const secret = secretOf(key, nameOf(algorithm, ["HMAC"]), usage);
    return host.hmac(hashOf(key.algorithm.hash), secret, binary(data));
  }

  // It looks at every byte, so that its time does not tell where they differ.
  function isSame(one, other) {
    let difference = one.length ^ other.length;
    for (let at = 0; at < one.length; at++) difference |= one[at] ^ other[at];
    return difference === 0;
  }

  // RFC 5869.
  function hkdf(hash, secret, salt, info, length) {
    const key = host.hmac(hash, salt, secret);
    if (length > 255 * key.length) throw new DOMException("HKDF cannot give so many bits", "OperationError");
    const blocks = [];
    while (blocks.length * key.length < length) {
      blocks.push(host.hmac(hash, key, concat([blocks.at(-1) ?? [], info, [blocks.length + 1]])));
    }
    return concat(blocks).subarray(0, length);
  }

  function derive(algorithm, key, bits, usage) {
    const name = nameOf(algorithm, ["PBKDF2", "HKDF"]);
    const [secret, hash, salt] = [secretOf(key, name, usage), hashOf(algorithm.hash), binary(algorithm.salt)];
    if (!(bits > 0) || bits % 8) throw new DOMException("the length must be a multiple of 8", "OperationError");
    if (name === "HKDF") return hkdf(hash, secret, salt, binary(algorithm.info), bits / 8);
    if (!(algorithm.iterations >= 1)) throw new DOMException("there must be an iteration", "OperationError");
    return host.pbkdf2(hash, secret, salt, algorithm.iterations, bits / 8);
  }

  const subtle = {
    digest: async (algorithm, data) => toBuffer(host.digest(hashOf(algorithm), binary(data))),
    sign: async (algorithm, key, data) => toBuffer(mac(algorithm, key, data, "sign")),
    verify: async (algorithm, key, signature, data) => isSame(mac(algorithm, key, data, "verify"), binary(signature)),
    deriveBits: async (algorithm, key, bits) => toBuffer(derive(algorithm, key, bits, "deriveBits")),
    async deriveKey(algorithm, key, wanted, extractable, usages) {
      nameOf(wanted, ["HMAC"]);
      return makeKey(derive(algorithm, key, keyBits(wanted), "deriveKey"), wanted, extractable, usages);
    },
    async generateKey(algorithm, extractable, usages) {
      nameOf(algorithm, ["HMAC"]);
      return makeKey(host.random(keyBits(algorithm) >> 3), algorithm, extractable, usages);
    },
    async importKey(format, data, algorithm, extractable, usages) {
      if (format === "raw") return makeKey(binary(data), algorithm, extractable, usages);
      if (format !== "jwk" || data.kty !== "oct") throw refuse(`a key of the format ${data.kty ?? format}`);
      return makeKey(Uint8Array.fromBase64(data.k, { alphabet: "base64url" }), algorithm, extractable, usages);
    },
    async exportKey(format, key) {
      if (!key.extractable) throw new DOMException("the key is not extractable", "InvalidAccessError");
      if (format !== "raw") throw refuse(`to export a key as ${format}`);
      return toBuffer(secrets.get(key));
    },
  };
  for (const name of ["encrypt", "decrypt", "wrapKey", "unwrapKey"]) {
    subtle[name] = () => Promise.reject(refuse(`crypto.subtle.${name}`));
  }

  return { subtle, hkdf, isSame };
};
