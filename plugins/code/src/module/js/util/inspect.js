// `util.inspect`. It has no colours, and does not set a long list in columns.
(host) => {
  const { isBoxedPrimitive, isTypedArray } = host.load("node/util/types");
  const CUSTOM = Symbol.for("nodejs.util.inspect.custom");

  function quote(text) {
    const mark = ["'", '"', "`"].find((each) => !text.includes(each)) ?? "'";
    const escaped = JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"');
    const spelled = escaped.replace(/\\(\\|u00(..))/g, (all, _, hex) => (hex ? `\\x${hex.toUpperCase()}` : all));
    return mark + spelled.replaceAll(mark, `\\${mark}`) + mark;
  }

  function primitive(value) {
    if (typeof value === "string") return quote(value);
    if (typeof value === "bigint") return `${value}n`;
    return Object.is(value, -0) ? "-0" : String(value);
  }

  function spellKey(key) {
    if (typeof key === "symbol") return `[${String(key)}]`;
    return /^[a-zA-Z_]\w*$/.test(key) ? key : quote(key);
  }

  // The whole text of an object that has no entries of its own, such as a date.
  function summary(value, name) {
    if (typeof value === "function") {
      if (/^class\b/.test(Function.prototype.toString.call(value))) {
        const parent = Object.getPrototypeOf(value).name;
        return `[class ${value.name || "(anonymous)"}${parent ? ` extends ${parent}` : ""}]`;
      }
      return `[${name}${value.name ? `: ${value.name}` : " (anonymous)"}]`;
    }
    if (value instanceof Date) return Number.isNaN(value.getTime()) ? "Invalid Date" : value.toISOString();
    if (value instanceof RegExp) return String(value);
    // QuickJS leaves the message out of the stack.
    if (value instanceof Error) return value.stack ? `${value}\n${value.stack.trimEnd()}` : `[${value}]`;
    if (isBoxedPrimitive(value)) return `[${name}: ${primitive(value.valueOf())}]`;
    if (name === "URL") return `URL { href: ${quote(value.href)} }`;
    if (name === "Buffer" && isTypedArray(value)) {
      const rest = value.length > 50 ? ` ... ${value.length - 50} more bytes` : "";
      return `<Buffer ${value.subarray(0, 50).toHex().replace(/..\B/g, "$& ")}${rest}>`;
    }
  }

  function inspect(root, given, oldDepth) {
    const options = { depth: 2, breakLength: 80, maxArrayLength: 100, compact: 3 };
    const named = typeof given === "object" ? (given ?? {}) : { depth: oldDepth };
    for (const [name, value] of Object.entries(named)) if (value !== undefined) options[name] = value;
    const [depth, most] = [options.depth ?? Infinity, options.maxArrayLength ?? Infinity];
    const open = [];
    const circular = [];
    // The level of the object that was opened last.
    let lastLevel = 0;

    function property(object, key, level) {
      const { value, get, set } = Object.getOwnPropertyDescriptor(object, key);
      if (!get && !set) return spell(value, level);
      return `[${[get && "Getter", set && "Setter"].filter(Boolean).join("/")}]`;
    }

    function entries(value, size, level) {
      if (size === undefined) return [];
      const shown = [];
      for (const item of value) {
        if (shown.length >= most) return [...shown, `... ${size - most} more item${size - most > 1 ? "s" : ""}`];
        shown.push(value instanceof Map ? item.map((part) => spell(part, level)).join(" => ") : spell(item, level));
      }
      return shown;
    }

    function arrange(start, parts, end, level) {
      if (parts.length === 0) return start + end;
      const width = parts.join(", ").length + start.length + 2 * level + 12;
      const isShallow = options.compact === true || lastLevel - level < options.compact;
      const fits = width <= options.breakLength && !parts.some((part) => part.includes("\n"));
      if (isShallow && fits) return `${start} ${parts.join(", ")} ${end}`;
      return `${start}\n  ${parts.join(",\n").replaceAll("\n", "\n  ")}\n${end}`;
    }

    function spell(value, level) {
      if (Object(value) !== value) return primitive(value);
      if (typeof value[CUSTOM] === "function" && options.customInspect !== false) {
        const own = value[CUSTOM](depth - level, { stylize: (text) => text, ...options }, inspect);
        if (own !== value) return typeof own === "string" ? own : spell(own, level);
      }
      if (open.includes(value)) {
        if (!circular.includes(value)) circular.push(value);
        return `[Circular *${circular.indexOf(value) + 1}]`;
      }

      const prototype = Object.getPrototypeOf(value);
      const name = prototype ? prototype.constructor?.name || "Object" : "[Object: null prototype]";
      const isList = Array.isArray(value) || isTypedArray(value);
      const size = isList ? value.length : value instanceof Map || value instanceof Set ? value.size : undefined;
      const isIndex = (key) => (isList || value instanceof String) && typeof key === "string" && /^\d+$/.test(key);
      const isShown = (key) => Object.prototype.propertyIsEnumerable.call(value, key) && !isIndex(key);
      const keys = isTypedArray(value) ? [] : Reflect.ownKeys(value).filter(isShown);
      const whole = summary(value, name);
      if (whole && keys.length === 0) return whole;
      if (level > depth && (size || keys.length)) return prototype ? `[${name}]` : name;

      open.push(value);
      if (size || keys.length) lastLevel = level;
      const items = entries(value, size, level + 1);
      const properties = keys.map((key) => `${spellKey(key)}: ${property(value, key, level + 1)}`);
      open.pop();
      if (options.sorted) properties.sort();
      const mark = circular.includes(value) ? `<ref *${circular.indexOf(value) + 1}> ` : "";
      const title = whole ?? (size === undefined ? name : `${name}(${size})`);
      const start = mark + (name === "Object" || name === "Array" ? "" : `${title} `) + (isList ? "[" : "{");
      return arrange(start, [...items, ...properties], isList ? "]" : "}", level);
    }

    return spell(root, 0);
  }

  return { inspect };
};
