// One call's window as rows: each message, what happened to it and why. A row's body is built when it is opened.

const PREVIEW = 240; // characters
const ROWS_AT_ONCE = 200;

class Rows {
  constructor(session, call, search, matchesOnly) {
    Object.assign(this, { session, call, search, matchesOnly, pattern: search?.pattern });
    const parts = call.history.flatMap((entry) => entry.message.parts);
    this.toolOf = new Map(); // by result, since some servers reuse a call's id
    const names = new Map();
    for (const part of parts) {
      if (part.kind === "call") names.set(part.id, part.label);
      if (part.kind === "result") this.toolOf.set(part, names.get(part.label));
    }
  }

  all() {
    const { call } = this, rows = [this.tools(), this.system()];
    let following = 0;
    const gapUntil = (at) => {
      if (at > following) rows.push(this.movedOut(following, at));
      following = Math.max(following, at);
    };
    call.items.forEach((item, place) => {
      if (place === call.repeated) rows.push(this.boundary());
      // What moved out is listed ahead of the digest that stands for it.
      const next = item.layer === "digest" ? call.items.find((one, at) => at > place && one.at !== null) : item;
      gapUntil(next?.at ?? 0);
      if (item.at !== null) following = item.at + 1;
      rows.push(this.item(item));
    });
    if (call.repeated === call.items.length) rows.push(this.boundary());
    gapUntil(call.history.length);
    return rows;
  }

  boundary() {
    const { cached, brokenBy } = this.call;
    return h(brokenBy ? "div.boundary.broken" : "div.boundary",
      t(cached ? "The cached prefix ends here" : "The repeated start ends here"), brokenBy && ` · ${t(brokenBy)}`);
  }

  row({ layer, handle, who, preview, badges, tokens, body, hit, open }) {
    if (this.matchesOnly && !hit) return null;
    const row = h(`details.row.${layer}${hit ? ".hit" : ""}`,
      h("summary", h("span.handle", handle), h("span.who", t(who)), h("span.preview", preview),
        h("span.badges", badges), h("span.number", tokens)));
    const fill = () => row.children.length === 1 && row.append(h("div.body", body()));
    row.firstChild.onclick = fill;
    if (open) (row.open = true), fill();
    return row;
  }

  tools() {
    const { config, layers } = this.call;
    return config.tools.length > 0 && this.row({
      layer: "tools", who: "tools", preview: marked(config.tools.join(", "), this.pattern),
      badges: config.chosen && badge("chosen", config.chosen.replace(" of ", " / ")),
      tokens: count(layers[this.session.layers.indexOf("tools")]), hit: this.search?.inTools(config),
      body: () => longText("pre", indented(this.session.json(config.toolsValue)), this.pattern),
    });
  }

  system() {
    const { config, layers } = this.call;
    return config.system.length > 0 && this.row({
      layer: "system", who: "system", preview: this.preview(config.system), hit: this.search?.holds(config.system),
      tokens: count(layers[this.session.layers.indexOf("system")]), body: () => this.bodies(config.system),
    });
  }

  item(item) {
    const entry = item.at === null ? null : this.call.history[item.at], original = entry ? [entry.message] : [];
    const changed = entry && (item.messages.length !== 1 || item.messages[0] !== entry.message);
    const badges = [
      entry?.call === this.call.number && badge("new"),
      entry && item.layer !== "history" && badge(item.layer),
      item.changes.map(([action, why]) => badge(action, why !== action && reasons([[action, why]]))),
      item.withheld && badge("withheld", t("retracted later")),
    ];
    const side = (title, tokens, messages) => h("section",
      h("h4", t(title), h("span", t("{0} tokens", count(tokens)))),
      messages.length ? this.bodies(messages) : h("p.muted", t("Nothing of it was sent.")));
    return this.row({
      layer: item.layer, handle: entry?.handle, who: entry ? entry.message.role : item.layer, badges,
      preview: this.preview(item.messages, entry?.message), hit: this.search?.holds([...item.messages, ...original]),
      tokens: [changed && entry.tokens !== item.tokens && h("s", count(entry.tokens)), count(item.tokens)],
      body: () => (changed
        ? h("div.beside", side("Original", entry.tokens, original), side("As sent", item.tokens, item.messages))
        : this.bodies(item.messages)),
    });
  }

  movedOut(start, stop) {
    const entries = this.call.history.slice(start, stop), leftOn = (this.leftOn ??= this.session.departures(this.call));
    const why = (phrase, left) => [t(phrase, left.number), left.rewrite && t(left.rewrite)].filter(Boolean).join(" · ");
    const isHit = (entry) => this.search?.holds([entry.message]);
    const row = (entry) => this.row({
      layer: "gone", handle: entry.handle, who: entry.message.role, preview: this.preview([entry.message]),
      badges: badge("moved out", why("on call {0}", leftOn(entry))), tokens: count(entry.tokens),
      hit: isHit(entry), body: () => this.bodies([entry.message]),
    });
    const shown = this.matchesOnly ? entries.filter(isHit) : entries;
    const from = (at) => {
      const more = h("button", { onclick: () => more.replaceWith(...from(at + ROWS_AT_ONCE)) }, t("Show more"));
      return [...shown.slice(at, at + ROWS_AT_ONCE).map(row), ...(shown.length > at + ROWS_AT_ONCE ? [more] : [])];
    };
    const range = entries.length > 1 ? `${entries[0].handle}–${entries.at(-1).handle}` : entries[0].handle;
    return this.row({
      layer: "gone.group", who: "", preview: `${range} · ${t("Messages: {0}", count(entries.length))}`,
      badges: badge("moved out", why("by call {0}", leftOn(entries.at(-1)))),
      tokens: h("s", count(sum(entries.map((entry) => entry.tokens)))),
      hit: entries.some(isHit), open: this.matchesOnly, body: () => from(0),
    });
  }

  // The start of the messages, or the place where they hold what is searched for.
  preview(messages, original = messages[0]) {
    const parts = messages.flatMap((message) => message.parts), found = (text) => (this.pattern ? text.search(this.pattern) : -1);
    const part = parts.find((one) => found(one.text) >= 0) ?? parts[0];
    const tags = messages.flatMap((message) => message.tags).map((tag) => h("code", t(tag)));
    if (!part) return tags;
    const start = Math.max(found(part.text) - 16, 0);
    const tool = this.toolOf.get(original.parts.find((one) => one.kind === "result" && one.label === part.label));
    return [tags, part.kind === "call" && h("code", `→ ${part.label}`), tool && h("code", `← ${tool}`),
      start > 0 && "…", marked(part.text.slice(start, start + PREVIEW), this.pattern)];
  }

  bodies(messages) {
    return messages.map((message) => [
      message.parts.map((part) => [
        part.kind !== "text" && h("h5", part.kind === "call" ? `→ ${part.label} · ${part.id}` : `← ${part.label}`),
        longText(part.kind === "text" ? "p.prose" : "pre", part.text, this.pattern),
      ]),
      // Only the provider's JSON holds reasoning, attachments and blocks of unknown kinds.
      (message.tags.length > 0 || !message.parts.length)
        && [h("h5", "JSON"), longText("pre", indented(this.session.json(message.value)), this.pattern, 2000)],
    ]);
  }
}

function badge(action, why) {
  return h(`span.badge.is-${action.replaceAll(" ", "-")}`, { title: why }, t(action), why && h("span", why));
}
