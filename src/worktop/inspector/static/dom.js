// Building elements. Every string becomes a text node or an attribute's value, so a message is never read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// h("div.row.new", {title}, ...children). The attributes may be left out, and empty children are skipped.
function maker(create) {
  return (name, ...rest) => {
    const [tag, ...classes] = name.split(".");
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    return filled(create(tag), { class: classes.join(" ") || null, ...attributes }, rest);
  };
}
const h = maker((tag) => document.createElement(tag));
const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

function show(element, ...children) {
  element.replaceChildren();
  return filled(element, {}, children);
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const swatch = (name) => h(`i.swatch.${name}`);

function marked(text, pattern) {
  return pattern ? text.split(pattern).map((part, at) => (at % 2 ? h("mark", part) : part)) : text;
}

// Indents JSON without parsing it, so that long numbers keep their digits and keys their order.
function indented(json) {
  let depth = 0;
  const line = () => "\n" + "  ".repeat(depth);
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\[\]|\{\}|[[\]{},:]/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return token === "," ? token + line() : token === ":" ? ": " : token;
  });
}

// A long text is laid out only when it is asked for.
function longText(name, text, pattern, most = 20000) {
  if (text.length <= most) return h(name, marked(text, pattern));
  const all = () => show(element, marked(text, pattern));
  const element = h(name, marked(text.slice(0, most), pattern), "…\n",
    h("button", { onclick: all }, t("Show all {0} characters", count(text.length))));
  return element;
}
