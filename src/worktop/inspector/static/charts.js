// The two charts. A series is one path, however many calls there are.

const PLOT = { left: 50, right: 10, top: 18, bottom: 22, height: 250 };

function roundSteps(most, steps) {
  const rough = most / steps || 1, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, at) => at * step);
}

class Chart {
  // `below` is the height kept under the plot for strips.
  constructor(calls, width, most, label, below = 0) {
    this.calls = calls;
    this.right = width - PLOT.right;
    this.step = (this.right - PLOT.left) / calls.length;
    this.floor = PLOT.height - PLOT.bottom - below;
    this.y = (value) => this.floor - (value / (most || 1)) * (this.floor - PLOT.top);
    const numbers = roundSteps(calls.length, width / 90).filter(Number.isInteger).map((number) => number || 1);
    this.element = svg("svg", { viewBox: `0 0 ${width} ${PLOT.height}`, height: PLOT.height, role: "img" },
      roundSteps(most, 5).map((value) => [this.rule("grid", this.y(value)), this.label(this.y(value), label(value))]),
      [...new Set(numbers)].map((number) => svg("text.middle", { x: this.x(number), y: PLOT.height - 5 }, count(number))));
  }

  x(number) { return PLOT.left + (number - 0.5) * this.step; }
  add(...children) { filled(this.element, {}, children); }
  rule(name, y) { return svg(`line.${name}`, { x1: PLOT.left, x2: this.right, y1: y, y2: y }); }
  label(y, text) { return svg("text.end", { x: PLOT.left - 8, y: y + 4 }, text); }

  // `span` gives a call's top and bottom, or nothing.
  bars(name, span) {
    const width = this.step > 5 ? Math.min(this.step * 0.78, 44) : this.step;
    const bar = (call) => {
      const [top, bottom] = span(call) || [0, 0];
      return bottom > top ? `M${this.x(call.number) - width / 2} ${top}h${width}V${bottom}h${-width}z` : "";
    };
    return svg(`path.bars.${name}`, { d: this.calls.map(bar).join("") });
  }

  line(name, value, calls = this.calls) {
    const points = calls.map((call) => `${this.x(call.number)} ${Math.max(this.y(value(call)), PLOT.top - 8)}`);
    return svg(`path.line.${name}`, { d: points.length ? `M${points.join("L")}h0` : "" });
  }

  // Lets the reader point at a call and choose it. Returns the function that moves the cursor.
  interactive(host, title, describe, choose) {
    const width = Math.max(Math.min(this.step, 56), 2), size = { y: 0, height: PLOT.height - PLOT.bottom + 3, width, rx: 3 };
    const cursor = svg(this.step > 5 ? "rect.cursor" : "rect.cursor.thin", size), tip = h("div.tip", { hidden: true });
    const under = (event) => {
      const at = Math.floor((event.clientX - host.getBoundingClientRect().left - PLOT.left) / this.step);
      return this.calls[Math.max(0, Math.min(at, this.calls.length - 1))];
    };
    filled(this.element, {
      "aria-label": title,
      onclick: (event) => choose(under(event).number),
      onpointerleave: () => (tip.hidden = true),
      onpointermove: (event) => {
        const call = under(event), x = this.x(call.number);
        show(tip, h("b", t("Call {0}", call.number)), describe(call)).hidden = false;
        tip.style.left = `${x > this.right / 2 ? x - tip.offsetWidth - 16 : x + 16}px`;
      },
    }, [cursor]);
    show(host, this.element, tip);
    return (call) => cursor.setAttribute("x", this.x(call.number) - width / 2);
  }
}

const figure = (name, value, colour) => h("div.figure", h("span", colour && swatch(colour), name), h("span.number", value));

function layerFigures(session, call) {
  return session.layers.map((layer, at) => call.layers[at] > 0 && figure(t(layer), count(call.layers[at]), layer));
}

function tokenChart(host, session, search, choose) {
  const { calls } = session, peak = largest(calls.map((call) => call.tokens));
  const widest = largest(calls.map((call) => call.config.window));
  // A window far above what is sent would flatten the bars, so it is then drawn off the scale.
  const inScale = widest <= peak * 3, most = inScale ? widest : peak * 1.3;
  const chart = new Chart(calls, host.clientWidth, most, brief, search ? 54 : 36), { floor, y } = chart;
  const ceiling = (call) => Math.max(y(call.config.window), PLOT.top);
  const above = (call, before) => y(Math.max(call.tokens, chart.step < 9 && before ? before.tokens : 0)) - 3;
  const overflow = calls.findIndex((call) => call.full > most);
  const foundStrip = (name, has) => chart.bars(name, (call) => has(call.number - 1) && [floor + 42, floor + 52]);
  chart.add(
    session.layers.map((layer, at) =>
      chart.bars(layer, (call) => [y(sum(call.layers.slice(0, at + 1))), y(sum(call.layers.slice(0, at)))])),
    chart.line("everything", (call) => call.full, overflow < 0 ? calls : calls.slice(0, overflow + 1)),
    svg("path.line.window", {
      d: calls.map((call, at) => `${at ? "V" : `M${PLOT.left} `}${ceiling(call)}h${chart.step}`).join(""),
    }),
    svg("text.window", { x: PLOT.left + 2, y: ceiling(calls[0]) - 6 },
      t("window {0}", count(calls[0].config.window)) + (calls[0].config.window > most ? " ↑" : "")),
    svg("path.rewrite", {
      d: calls.map((call, at) => (call.rewrite ? `M${chart.x(call.number)} ${above(call, calls[at - 1])}l-4.5 -8h9z` : "")).join(""),
    }),
    chart.label(floor + 22, t("cached")),
    chart.bars("track", () => [floor + 10, floor + 34]),
    chart.bars("cached", (call) => [floor + 34 - (24 * call.cached) / (call.reported || call.tokens || 1), floor + 34]),
    search && [
      chart.label(floor + 47, t("found")),
      foundStrip("track", () => true),
      foundStrip("in", (at) => search.sent[at]),
      foundStrip("out", (at) => search.said[at] && !search.sent[at]),
    ],
  );
  return chart.interactive(host, t("Tokens by layer"), (call) => [
    layerFigures(session, call),
    figure(t("Sent"), count(call.tokens)),
    figure(t("Cached"), percent(call.cached / (call.reported || call.tokens || 1))),
    figure(t("Everything"), count(call.full)),
    call.rewrite && h("p.rewritten", t(call.rewrite)),
  ], choose);
}

function costChart(host, session, choose) {
  const { calls } = session, last = calls.at(-1);
  const label = (value) => (session.priced ? `$${+value.toPrecision(3)}` : brief(value));
  const chart = new Chart(calls, host.clientWidth, Math.max(last.spent, last.fullSpent), label);
  const spent = chart.line("spent", (call) => call.spent);
  chart.add(
    svg("path.area", { d: `${spent.getAttribute("d")}V${chart.floor}H${chart.x(1)}z` }),
    chart.line("everything", (call) => call.fullSpent),
    spent,
  );
  return chart.interactive(host, t("Cumulative input cost"), (call) => [
    figure("worktop", session.money(call.spent), "spent"),
    figure(t("everything"), session.money(call.fullSpent), "everything"),
  ], choose);
}
