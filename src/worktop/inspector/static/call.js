// The two halves of a call's panel: its account, and the request that it sent.

function callFacts(session, call) {
  const { config } = call, share = (tokens) => ({ width: `${(100 * tokens) / config.window}%` });
  const fact = (title, ...children) => h("section", h("h3", t(title)), children);
  return [
    fact("Window",
      h("div.meter",
        session.layers.map((layer, at) => h(`i.${layer}`, { style: share(call.layers[at]) })),
        h("i.reserve", { style: share(config.reserve + config.margin) })),
      layerFigures(session, call),
      h("div.total", figure(t("Sent"), `${count(call.tokens)} / ${count(config.window)}`)),
      h("div.muted",
        figure(t("Reply reserve"), count(config.reserve)),
        figure(t("Counting margin"), count(config.margin)),
        figure(t("Everything"), count(call.full)))),
    call.rewrite && fact("Rewrite", h("p.rewritten", t("Why: {0}.", t(call.rewrite)))),
    fact("Cache", cacheAccount(call).map((sentence) => h("p", sentence))),
    fact("Input cost",
      figure(session.priced ? "worktop" : t("uncached tokens"), session.money(call.cost)),
      h("div.muted", figure(t("Everything"), session.money(call.fullCost)))),
    call.remarks.length > 0 && fact("Remarks", call.remarks.map((remark) => h("p", remark))),
  ];
}

function cacheAccount({ cached, tokens, reported, repeated, brokenBy, config }) {
  if (cached) {
    return [
      reported
        ? t("The provider read {0} of {1} tokens from its cache.", count(cached), count(reported))
        : t("{0} tokens repeat the last call ({1}).", count(cached), percent(cached / tokens)),
      brokenBy ? t("Why it ends there: {0}.", t(brokenBy)) : t("Nothing broke it: this request only adds to the last."),
    ];
  }
  return [
    t(reported ? "The provider read nothing from its cache." : "Nothing is cached."),
    brokenBy && t("Why: {0}.", t(brokenBy)),
    repeated !== null && !brokenBy && !reported && t("The repeated start is shorter than the {0} tokens that the provider caches.", count(config.minimum)),
  ].filter(Boolean);
}

function requestView(session, call, search) {
  const json = session.request(call);
  const copy = async (event) => {
    await navigator.clipboard.writeText(json);
    event.target.textContent = t("Copied");
  };
  const download = () => {
    const href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
    h("a", { href, download: `call-${call.number}.json` }).click();
    URL.revokeObjectURL(href);
  };
  return h("div.request",
    h("div.toolbar",
      h("span.muted",
        t("Rebuilt from the log, which leaves out the client's own cache markers and fields such as stream and metadata."),
        call.items.some((item) => item.withheld) && h("b", " ", t("Text that was retracted later is withheld here."))),
      navigator.clipboard && h("button", { onclick: copy }, t("Copy")),
      h("button", { onclick: download }, t("Download"))),
    longText("pre", json, search?.pattern, 200000));
}
