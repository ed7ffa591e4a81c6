// Where the sessions come from, and which view the address asks for.

const root = document.getElementById("view");
const tab = memory("sessionStorage");

class Unauthorised extends Error {}

function fileSource(index) {
  return {
    live: false,
    only: index.sessions.length === 1 ? index.sessions[0].session : null,
    find: index.find,
    title: (key) => index.sessions.find((info) => info.session === key.session).title,
    async sessions(filter) {
      const sessions = index.sessions.filter((info) => info.title.toLowerCase().includes(filter.toLowerCase()));
      return { sessions, total: sessions.length };
    },
    async session(key) {
      const block = document.getElementById(`session-${index.sessions.findIndex((info) => info.session === key.session)}`);
      if (!block) throw new Error("There is no such session.");
      return JSON.parse(block.textContent);
    },
  };
}

function serverSource() {
  async function get(path, parameters) {
    if (!/^[!-~]+$/.test(tab.worktopToken ?? "")) throw new Unauthorised();
    const url = `${location.pathname.replace(/\/?$/, "/")}api/${path}?${new URLSearchParams(parameters)}`;
    const response = await fetch(location.origin + url, { headers: { authorization: `Bearer ${tab.worktopToken}` } })
      .catch(() => Promise.reject(new Error("The server cannot be reached.")));
    if (response.status === 401) throw new Unauthorised();
    if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? `HTTP ${response.status}`);
    return response.json();
  }
  return {
    live: true,
    title: (key) => key.session,
    sessions: (filter, start) => get("sessions", { filter, start }),
    session: (key) => get("session", key),
  };
}

const index = document.getElementById("index");
const source = index ? fileSource(JSON.parse(index.textContent)) : serverSource();
let opened = {}, view = null, visits = 0;

async function route() {
  const place = new URLSearchParams(location.hash.slice(1)), visit = ++visits;
  if (place.has("token")) { // out of the address, so that it is in no bookmark or copied link
    tab.worktopToken = place.get("token");
    place.delete("token");
    history.replaceState(null, "", `#${place}`);
  }
  if (source.only && !place.has("session")) place.set("session", source.only);
  view = null;
  showBar(place.has("session") && !source.only);
  if (!place.has("session")) return (opened = {}), show(root, listView(source));

  const key = Object.fromEntries(["tenant", "user", "session"].map((name) => [name, place.get(name) ?? ""]));
  if (opened.name !== JSON.stringify(key)) {
    show(root, h("p.foot", t("Loading…")));
    const data = await source.session(key);
    if (visit !== visits) return;
    opened = { name: JSON.stringify(key), session: new Session(data) };
    if (source.find && !place.has("find")) place.set("find", source.find);
  }
  if (!opened.session.calls.length) return show(root, h("p.foot", t("This session has made no call.")));
  view = new SessionView(root, opened.session, source.title(key), place);
}

function showBar(inList) {
  const html = document.documentElement;
  html.lang = language === "zh" ? "zh-CN" : "en";
  html.dataset.theme = preferences.worktopTheme ?? "";
  const switchLanguage = () => ((preferences.worktopLanguage = language = language === "zh" ? "en" : "zh"), route());
  const switchTheme = () => {
    const dark = html.dataset.theme ? html.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    html.dataset.theme = preferences.worktopTheme = dark ? "light" : "dark";
  };
  show(document.getElementById("bar"),
    h("span.brand", h("span.logo", swatch("pinned"), swatch("digest"), swatch("history")), "worktop"),
    inList && h("a", { href: "#" }, `‹ ${t("Sessions")}`),
    h("span.spacer"),
    source.live && h("button", { onclick: () => ((opened = {}), route()) }, t("Reload")),
    h("button", { onclick: switchLanguage }, language === "zh" ? "English" : "中文"),
    h("button", { onclick: switchTheme, title: t("Light or dark"), "aria-label": t("Light or dark") }, "◐"));
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  view = null;
  const enter = (token) => ((tab.worktopToken = token), route());
  if (event.reason instanceof Unauthorised) show(root, tokenView(!!tab.worktopToken, enter));
  else show(root, h("p.foot", { role: "alert" }, t(event.reason.message)));
});
addEventListener("hashchange", route);
addEventListener("resize", () => view?.draw());
addEventListener("keydown", (event) => {
  if (!view || event.target.matches("input") || event.altKey || event.ctrlKey || event.metaKey) return;
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by) view.choose(view.call.number + by);
  if (event.key === "/") event.preventDefault(), view.input.select();
});
route();
