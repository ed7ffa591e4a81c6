// "Was this in the window on that call, and if not, when did it leave?"

const ENCODED = /^(data:[^,]*,)?[\w+/=-]{200}[\w+/=-]*$/; // an image or a signature holds any short text by chance

class Search {
  constructor(session, query) {
    this.session = session;
    // A tool's JSON may spell Chinese as escapes.
    const escaped = query.replace(/[^\0-~]/g, (one) => "\\u" + one.charCodeAt().toString(16).padStart(4, "0"));
    const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    this.pattern = new RegExp(`(${literal(query)}|${literal(escaped)})`, "i");
    this.inText = session.texts.map((text) => this.pattern.test(text) && !ENCODED.test(text));
    this.messages = new Set(session.messages.filter((message) => this.inValue(message.value)
      || message.parts.some((part) => this.inText[part.number] || this.pattern.test(part.label))));
    this.sent = session.calls.map((call) => this.places(call).length > 0);
    this.said = session.calls.map((call) => call.history.some((entry) => this.messages.has(entry.message)));
  }

  inValue(value) {
    return this.session.values[value].some((part) => typeof part === "number" && this.inText[part]);
  }

  holds(messages) {
    return messages.some((message) => this.messages.has(message));
  }

  inTools({ tools, toolsValue }) {
    return tools.length > 0 && (this.inValue(toolsValue) || tools.some((name) => this.pattern.test(name)));
  }

  places(call) {
    const items = call.items.filter((item) => this.holds(item.messages));
    return [
      ...(this.inTools(call.config) ? ["tools"] : []),
      ...(this.holds(call.config.system) ? ["system"] : []),
      ...new Set(items.map((item) => (item.at === null ? item.layer : call.history[item.at].handle))),
    ];
  }

  // Why a call lacks the text, which the call `before` it may have had.
  cause(call, before) {
    const had = before ? this.places(before) : [];
    const at = call.history.findLastIndex((entry) => (before ? had.includes(entry.handle) : this.messages.has(entry.message)));
    const because = call.rewrite ? ` (${t(call.rewrite)})` : "";
    if (at < 0) {
      const layer = had.find((place) => !place.startsWith("#"));
      return layer ? t("the {0} changed", t(layer)) + because : t("it is not in this call's history");
    }
    const { handle } = call.history[at], item = call.items.find((one) => one.at === at);
    if (!item) return t("{0} moved out", handle) + because;
    const retracted = item.changes.some(([action]) => action === "retracted");
    return retracted ? t("{0} was retracted", handle) : `${t("{0} was shrunk", handle)} (${reasons(item.changes)})`;
  }

  // {state, title, sentences, calls}, where `calls` are those worth going to.
  answer(call) {
    const { calls } = this.session, at = call.number - 1;
    if (this.sent[at]) {
      const places = this.places(call).map((place) => t(place)), more = places.length - 8;
      const shown = more > 0 ? [...places.slice(0, 8), t("and {0} more", more)] : places;
      const sentences = [t("Found in: {0}.", listed(shown))];
      return { state: "in", title: t("In the window on call {0}", call.number), sentences, calls: [] };
    }
    const last = this.sent.lastIndexOf(true, at), next = this.sent.indexOf(true, at);
    const first = calls.findIndex((_, index) => this.sent[index] || this.said[index]);
    const sentences = [], links = [];
    if (first < 0) {
      if (this.session.withholds) sentences.push(t("Retracted text is withheld, and is not searched."));
      return { state: "absent", title: t("Nowhere in this session"), sentences, calls: [] };
    }
    if (first > at) {
      sentences.push(t("It first appears on call {0}.", first + 1));
      links.push(first + 1);
    } else if (last >= 0) {
      sentences.push(t("It left on call {0}: {1}.", last + 2, this.cause(calls[last + 1], calls[last])));
      links.push(last + 1, last + 2);
      if (next >= 0) sentences.push(t("It is back on call {0}.", next + 1));
    } else {
      sentences.push(t("It has not been sent so far: {0}.", this.cause(call)));
    }
    if (first <= at && next >= 0) links.push(next + 1);
    const title = t("Not in the window on call {0}", call.number);
    return { state: "out", title, sentences, calls: links.filter((number) => number !== call.number) };
  }
}

function reasons(changes) {
  return listed(changes.flatMap(([, why]) => why.split(", ")).map((why) => t(why)));
}
