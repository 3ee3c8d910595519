// `node:crypto`: hashes, what derives from them, and random numbers.
(host) => {
  const { concat, toBytes } = host.load("bytes");
  const { dataBytes, present } = host.load("encodings");
  const { coded, missing, outOfRange, unsupported } = host.load("errors");
  const { crypto: webcrypto } = host.load("web/crypto");
  const HASHES = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];

  function hashName(given) {
    const name = String(given)
      .toLowerCase()
      .replace(/^(rsa-)?sha-?/, "sha");
    if (!HASHES.includes(name)) throw unsupported(`the hash ${given}`);
    return name;
  }

  // The host hashes only whole data, so the pieces are kept until the end.
  class Hash {
    #compute;
    #pieces;
    constructor(compute, pieces = []) {
      this.#compute = compute;
      this.#pieces = pieces;
    }
    get #open() {
      if (!this.#pieces) throw coded(Error, "ERR_CRYPTO_HASH_FINALIZED", "Digest already called");
      return this.#pieces;
    }
    update(data, encoding) {
      const bytes = dataBytes(data, encoding);
      this.#open.push(typeof data === "string" ? bytes : bytes.slice());
      return this;
    }
    copy() {
      return new Hash(this.#compute, [...this.#open]);
    }
    digest(encoding) {
      const bytes = this.#compute(concat(this.#open));
      this.#pieces = undefined;
      return present(bytes, encoding);
    }
  }
  for (const name of ["on", "pipe", "write", "end", "setEncoding"]) {
    Hash.prototype[name] = () => {
      throw new TypeError("a hash as a stream is not supported here. Call its `update` with each piece");
    };
  }

  function createHash(algorithm) {
    const name = hashName(algorithm);
    return new Hash((bytes) => host.digest(name, bytes));
  }

  function createHmac(algorithm, key) {
    const [name, secret] = [hashName(algorithm), dataBytes(key).slice()];
    return new Hash((bytes) => host.hmac(name, secret, bytes));
  }

  function pbkdf2Sync(password, salt, rounds, length, digest) {
    if (!(rounds >= 1)) throw outOfRange("iterations", rounds);
    return present(host.pbkdf2(hashName(digest), dataBytes(password), dataBytes(salt), rounds, length));
  }

  function hkdfSync(digest, key, salt, info, length) {
    const { hkdf } = host.load("web/subtle");
    return hkdf(hashName(digest), dataBytes(key), dataBytes(salt), dataBytes(info), length).slice().buffer;
  }

  function randomInt(...limits) {
    const [least, end] = limits.length > 1 ? limits : [0, limits[0]];
    const range = end - least;
    if (!(Number.isSafeInteger(range) && range > 0 && range < 2 ** 48)) throw outOfRange("max", end);
    // A draw from the last, partial range would favour the small numbers.
    while (true) {
      const drawn = parseInt(host.random(6).toHex(), 16);
      if (drawn < 2 ** 48 - (2 ** 48 % range)) return least + (drawn % range);
    }
  }

  function randomFillSync(buffer, offset = 0, size = Infinity) {
    const unit = buffer.BYTES_PER_ELEMENT ?? 1;
    webcrypto.getRandomValues(toBytes(buffer).subarray(offset * unit, (offset + size) * unit));
    return buffer;
  }

  function timingSafeEqual(one, other) {
    if (one.byteLength !== other.byteLength) {
      throw coded(RangeError, "ERR_CRYPTO_TIMING_SAFE_EQUAL_LENGTH", "Input buffers must have the same byte length");
    }
    return host.load("web/subtle").isSame(dataBytes(one), dataBytes(other));
  }

  const withCallback =
    (work) =>
    (...args) => {
      if (typeof args.at(-1) !== "function") return work(...args);
      const done = args.pop();
      host.load("timers").setImmediate(done, null, work(...args));
    };

  return {
    createHash,
    createHmac,
    getHashes: () => [...HASHES],
    getRandomValues: webcrypto.getRandomValues,
    hash: (algorithm, data, encoding = "hex") => createHash(algorithm).update(data).digest(encoding),
    hkdf: withCallback(hkdfSync),
    hkdfSync,
    pbkdf2: withCallback(pbkdf2Sync),
    pbkdf2Sync,
    randomBytes: withCallback((size) => present(host.random(size))),
    randomFill: withCallback(randomFillSync),
    randomFillSync,
    randomInt: withCallback(randomInt),
    randomUUID: webcrypto.randomUUID,
    get subtle() {
      return webcrypto.subtle;
    },
    timingSafeEqual,
    webcrypto,
    ...missing(
      "crypto",
      `KeyObject X509Certificate createCipheriv createDecipheriv createDiffieHellman createECDH createPrivateKey
      createPublicKey createSecretKey createSign createVerify generateKeyPair generateKeyPairSync privateDecrypt
      publicEncrypt scrypt scryptSync sign verify`,
    ),
  };
};
