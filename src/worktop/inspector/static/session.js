// A session, unpacked from the tables that transcript.py writes.

class Session {
  constructor(data) {
    const { texts, values } = data;
    this.layers = data.layers;
    this.texts = texts;
    this.values = values;
    this.messages = data.messages.map(([role, parts, tags, value]) => ({
      role, tags, value,
      parts: parts.map(([kind, label, text, id]) => ({ kind, label, id, number: text, text: texts[text] })),
    }));
    const messages = (numbers) => numbers.map((number) => this.messages[number]);
    this.entries = new Map(Object.entries(data.entries).map(([number, [message, tokens, call]]) =>
      [+number, { handle: `#${number}`, message: this.messages[message], tokens, call }]));
    const items = data.items.map(([layer, at, tokens, sent, changes, withheld]) =>
      ({ layer, at, tokens, messages: messages(sent), changes, withheld }));
    const configs = data.configs.map(([model, api, price, window, reserve, margin, minimum, fields, system, tools, chosen]) =>
      ({ model, api, price, window, reserve, margin, minimum, fields, system: messages(system), tools, chosen,
        toolsValue: fields.find(([name]) => name === "tools")?.[1] }));

    this.withholds = items.some((item) => item.withheld);
    this.priced = configs.every((config) => config.price !== null);
    let last = { history: [], items: [], sent: [], spent: 0, fullSpent: 0 };
    const changed = (before, [kept, ...added], row) => before.slice(0, kept).concat(added.map(row));
    this.calls = data.calls.map((call, at) => {
      const config = configs[call.config], price = this.priced ? config.price : 1;
      return (last = {
        ...call, config, number: at + 1, tokens: sum(call.layers),
        cost: call.cost * price, fullCost: call.fullCost * price,
        spent: last.spent + call.cost * price, fullSpent: last.fullSpent + call.fullCost * price,
        history: changed(last.history, call.history, (number) => this.entries.get(number)),
        items: changed(last.items, call.items, (number) => items[number]),
        sent: changed(last.sent, call.sent, (number) => number),
      });
    });
  }

  money(amount) {
    return this.priced ? dollars(amount) : count(amount);
  }

  json(value) {
    return this.values[value].map((part) => (typeof part === "number" ? JSON.stringify(this.texts[part]) : part)).join("");
  }

  request(call) {
    const messages = `[${call.sent.map((value) => this.json(value)).join(",")}]`;
    const field = ([name, value]) => `${JSON.stringify(name)}:${value === null ? messages : this.json(value)}`;
    return indented(`{${call.config.fields.map(field).join(",")}}`);
  }

  // For each message that is out of this call's window, the call since which it has been.
  departures(call) {
    const lastSent = new Map();
    for (const { items, history, number } of this.calls.slice(0, call.number)) {
      for (const item of items) if (item.at !== null) lastSent.set(history[item.at], number);
    }
    return (entry) => this.calls[lastSent.get(entry) ?? entry.call - 1];
  }
}
