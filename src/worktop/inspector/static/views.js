// The three views: the list of sessions, one session, and the form for the token.

function listView(source) {
  const body = h("tbody"), foot = h("div.foot"), total = h("span.muted");
  const filter = h("input", { type: "search", placeholder: t("Filter by session, user or tenant"), oninput: () => load(0) });
  const row = (info) => {
    const href = `#${new URLSearchParams({ session: info.session, user: info.user, tenant: info.tenant })}`;
    return h("tr", { onclick: () => (location.hash = href) },
      h("td.name", h("a", { href }, info.title ?? info.session), h("div.muted", info.opening)),
      source.live && [h("td", info.user), h("td.muted", h("code", info.tenant.slice(0, 12)))],
      h("td", info.model), h("td.number", count(info.calls ?? 0)), h("td.number", count(info.messages ?? 0)),
      source.live && h("td.number.muted", moment(info.updated)));
  };
  let latest;
  async function load(start) {
    const asked = (latest = source.sessions(filter.value.trim(), start)), page = await asked;
    if (asked !== latest) return;
    (start ? filled(body, {}, page.sessions.map(row)) : show(body, page.sessions.map(row)));
    const shown = body.children.length;
    show(total, count(page.total));
    show(foot,
      shown < page.total && h("button", { onclick: () => load(shown) }, t("Show more")),
      !shown && t(filter.value ? "No session matches." : "No sessions yet. They appear once the engine has fitted a request."));
  }
  load(0);
  const heading = (name) => h(["Calls", "Messages", "Updated"].includes(name) ? "th.number" : "th", t(name));
  const headings = source.live
    ? ["Session", "User", "Tenant", "Model", "Calls", "Messages", "Updated"] : ["Session", "Model", "Calls", "Messages"];
  return [
    h("div.heading", h("h1", t("Sessions"), " ", total), filter),
    h("div.card.list", h("table", h("thead", h("tr", headings.map(heading))), body), foot),
  ];
}

function tokenView(wasWrong, submit) {
  const input = h("input", { type: "password", autocomplete: "off", "aria-label": t("Token"), placeholder: t("Token") });
  return h("form.card.gate", { onsubmit: (event) => (event.preventDefault(), submit(input.value.trim())) },
    h("h1", t("These are private conversations")),
    h("p.muted", t("Enter the token that was printed when the server started.")),
    wasWrong && h("p.rewritten", t("That token is wrong. The server may have restarted with a new one.")),
    h("div.toolbar", input, h("button", t("Open"))));
}

function totals(session) {
  const { calls } = session, { spent, fullSpent } = calls.at(-1), over = (value) => sum(calls.map(value));
  const tokens = over((call) => call.tokens), cached = over((call) => call.cached), full = over((call) => call.full);
  const change = (ours, theirs) => h(ours <= theirs ? "em.good" : "em.bad", signed(ours / (theirs || 1) - 1));
  const tile = (name, value, detail, extra) => h("div.tile", h("h3", name), h("b", value), extra, h("div.muted", detail));
  return h("div.tiles",
    tile(t("Calls"), count(calls.length), t("Rewrites: {0}", count(over((call) => +!!call.rewrite)))),
    tile(t("Tokens sent"), count(tokens), t("{0} for everything", count(full)), change(tokens, full)),
    tile(t("Cached"), percent(cached / (over((call) => call.reported || call.tokens) || 1)), t("{0} tokens", count(cached))),
    tile(t("Input cost") + (session.priced ? "" : ` (${t("uncached tokens")})`), session.money(spent),
      t("{0} for everything", session.money(fullSpent)), change(spent, fullSpent)));
}

class SessionView {
  // `place` is the address's parameters. The call, tab and search are kept there, so that a link leads back here.
  constructor(root, session, title, place) {
    Object.assign(this, { session, place, matchesOnly: false });
    const parts = { tokens: "div.chart", cost: "div.chart", answer: "div.answer", facts: "aside", tabs: "div.tabs", rows: "div.rows" };
    for (const [name, tag] of Object.entries(parts)) this[name] = h(tag);
    this.answer.setAttribute("role", "status");
    const { calls } = session, step = (by, sign, label) =>
      h("button", { onclick: () => this.choose(this.call.number + by), "aria-label": t(label), title: t(label) }, sign);
    this.number = h("input", {
      type: "number", min: 1, max: calls.length, "aria-label": t("Calls"), onchange: () => this.choose(this.number.value),
    });
    this.title = h("h2");
    this.input = h("input", {
      type: "search", value: place.get("find"), maxlength: 500, placeholder: t("Was it in the window? Try an order number"),
      oninput: () => this.find(this.input.value),
    });
    const used = session.layers.filter((_, at) => calls.some((call) => call.layers[at]));
    const legend = (...names) => h("div.legend", names.map((name) => h("span", swatch(name), name === "spent" ? "worktop" : t(name))));
    const overflows = calls.filter(({ full, config }) => full + config.reserve > config.window).length;
    const owner = [place.get("user"), place.get("tenant")?.slice(0, 12), ...new Set(calls.map((call) => call.config.model))];
    show(root,
      h("div.heading", h("div", h("h1", title), h("div.chips", owner.map((text) => text && h("code", text)))), totals(session)),
      h("div.charts",
        h("div.card", h("div.toolbar", h("h3", t("Tokens by layer")), legend(...used, "rewrite", "everything")), this.tokens),
        h("div.card", h("div.toolbar", h("h3", t("Cumulative input cost")), legend("spent", "everything")), this.cost,
          overflows > 0 && h("p.note", t("Everything would overflow the window on {0} of the calls.", count(overflows))))),
      h("div.card.call",
        h("div.controls",
          h("div.stepper", step(-1, "‹", "Previous call"), this.number, step(1, "›", "Next call"), this.title),
          this.input, this.answer),
        this.facts, h("div.sent", this.tabs, this.rows)));
    this.call = this.numbered(place.get("call") ?? calls.length);
    this.find(this.input.value);
  }

  numbered(number) {
    const { calls } = this.session;
    return calls[Math.max(Math.min(Math.trunc(number) || 1, calls.length), 1) - 1];
  }

  remember(name, value) {
    value ? this.place.set(name, value) : this.place.delete(name);
    history.replaceState(null, "", `#${this.place}`);
  }

  find(query) {
    this.search = query.trim() ? new Search(this.session, query.trim()) : null;
    this.remember("find", query);
    this.draw();
    this.showCall();
  }

  choose(number) {
    this.call = this.numbered(number);
    this.remember("call", this.call.number);
    this.showCall();
  }

  draw() {
    const choose = (number) => this.choose(number);
    this.cursors = [tokenChart(this.tokens, this.session, this.search, choose), costChart(this.cost, this.session, choose)];
    this.cursors.forEach((move) => move(this.call));
  }

  showCall() {
    const { session, call, search } = this, answer = search?.answer(call);
    this.cursors.forEach((move) => move(call));
    this.number.value = call.number;
    show(this.title, t("Call {0}", call.number), " ", h("span.muted", t("of {0}", count(session.calls.length))));
    this.answer.className = `answer ${answer?.state ?? ""}`;
    show(this.answer, answer && [h("b", answer.title), answer.sentences.map((sentence) => h("span", sentence)),
      answer.calls.map((number) => h("button", { onclick: () => this.choose(number) }, t("Go to call {0}", number)))]);
    show(this.facts, callFacts(session, call));

    const raw = this.place.get("tab") === "request";
    const tab = (name, value, chosen) =>
      h("button", { "aria-pressed": String(chosen), onclick: () => (this.remember("tab", value), this.showCall()) }, t(name));
    const toggle = () => ((this.matchesOnly = !this.matchesOnly), this.showCall());
    show(this.tabs, tab("Window", "", !raw), tab("Request", "request", raw),
      search && !raw && h("label", h("input", { type: "checkbox", checked: this.matchesOnly, onchange: toggle }), t("Matches only")),
      h("span.muted", `${call.config.model} · ${moment(call.time)}`));
    show(this.rows, raw ? requestView(session, call, search) : new Rows(session, call, search, search && this.matchesOnly).all());
  }
}
