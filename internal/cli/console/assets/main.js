// @ts-check
// The frame around every page.
/** @import {Live} from "./live.js" */
/** @import {Session} from "./types.js" */
import { Fragment, h, render } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { call, failureOf, signIn, signInAddress } from "./api.js";
import { NewEnvironment } from "./environment.js";
import { hasUnsavedEdits } from "./flow/draft.js";
import { NewFlow } from "./flow/new.js";
import { useAction, useKept, useKeys } from "./hooks.js";
import { useLive } from "./live.js";
import { noFilter, Overview } from "./overview/overview.js";
import { noNamespace, useRoute } from "./route.js";
import { Savings } from "./savings/savings.js";
import { ObjectPage } from "./object/page.js";
import { blank, button, Dialog, failed, iconButton, notice, table, unavailable } from "./widgets.js";

const keys = [
  ["/", "Search the overview"],
  ["j, k or the arrows", "Move through its rows"],
  ["o", "Go to the overview"],
  ["Enter on an output, then on an input", "Connect two nodes of a flow"],
  ["Shift and a click; Ctrl-A", "Select several nodes; select all"],
  ["Delete", "Remove the selected nodes or edge"],
  ["Ctrl-C, Ctrl-X, Ctrl-V", "Copy, cut and paste nodes, also between flows"],
  ["Ctrl-Z, Ctrl-Shift-Z", "Undo and redo"],
  ["Ctrl-S", "Save the flow"],
  ["Ctrl and the wheel", "Zoom the graph"],
  ["Ctrl-]", "Leave a serial terminal"],
  ["?", "Show this list"],
];

function ThemeSwitch() {
  const [theme, setTheme] = useState(localStorage.getItem("theme") ?? "");
  useLayoutEffect(() => void (document.documentElement.style.colorScheme = theme), [theme]);
  return iconButton("sun", "Switch between light and dark", () => {
    const next = (theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches) ? "light" : "dark";
    localStorage.setItem("theme", next);
    setTheme(next);
  });
}

/** @param {Live} live @param {boolean} isEditing */
function outage({ lost, link }, isEditing) {
  if (lost?.signIn) {
    const signIn = h("a", { class: "button", href: "/auth/login", target: "_blank" }, "Sign in");
    return isEditing && notice("warning", h("span", null, "Your session has ended. Sign in again in another tab, and then save here."), signIn);
  }
  const [title, failure] = lost ? ["Disconnected. ", lost] : ["The cluster does not answer. ", link.failure];
  return (
    failure &&
    notice(
      "warning",
      h(
        "span",
        null,
        h("strong", null, title),
        "What you see may be out of date, and this keeps trying. ",
        h("small", null, failure.message),
      ),
    )
  );
}

/** @param {{session: Session}} props */
function App({ session }) {
  const live = useLive(),
    [kind, namespace, name, tab] = useRoute(),
    place = [kind, namespace, name].join("/");
  const [filter, setFilter] = useKept(`filter ${session.user ?? session.token}`, { ...noFilter, namespace: session.filter });
  const leaving = useAction();
  const [helping, setHelping] = useState(false),
    main = useRef(/** @type {HTMLElement | null} */ (null));
  useKeys({ "?": () => setHelping(true), o: () => void (location.hash = "#/") });
  useEffect(() => {
    document.title = name ? `${name} · Dormouse` : "Dormouse";
    scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [place]);

  const home = filter.namespace || session.namespace,
    away = live.lost ?? live.link.failure;
  const isEditing = hasUnsavedEdits({ kind: "Flow", namespace: namespace ?? "", name: name ?? "" });
  const signOut = () =>
    leaving.run(async () => {
      await call("DELETE", "/api/session");
      sessionStorage.clear();
      // The provider would sign the same person in again at once, so this page waits to be asked.
      location.replace("/?signed-out");
    });
  /** @param {string} label @param {string} [to] */
  const section = (label, to = "") => h("a", { href: `#/${to}`, "aria-current": (kind === "savings") === (to === "savings") && "page" }, label);
  const page = () => {
    // The editor stays, since it may have unsaved edits, which can be saved after a sign-in in another tab.
    if (live.lost?.signIn && !isEditing) return unavailable(live.lost);
    if (!kind) return h(Overview, { live, session, home, filter, setFilter });
    if (kind === "savings") return h(Savings, null);
    if (kind === "new-environment") return h(NewEnvironment, { live, home });
    if (kind === "new-flow") return h(NewFlow, { key: place, live, home, namespace, name });
    if (namespace && name) return h(ObjectPage, { key: place, live, target: { kind, namespace: namespace === noNamespace ? "" : namespace, name }, tab });
    return blank("search", "Not found", "There is no such page.", h("a", { class: "button", href: "#/" }, "Overview"));
  };
  return h(
    Fragment,
    null,
    h(
      "header",
      { class: "top" },
      h("a", { class: "brand", href: "#/" }, h("img", { src: "/assets/icon.svg", alt: "" }), "Dormouse"),
      h("nav", { "aria-label": "Pages" }, section("Overview"), section("Savings", "savings")),
      session.user
        ? h("span", { class: "who", title: session.groups?.join("\n") }, session.user)
        : h("span", { class: "who" }, session.context, live.link.user && h("span", null, ` as ${live.link.user}`)),
      h("span", { class: `badge ${away ? "failed" : "awake"}`, role: "status" }, away ? "Disconnected" : "Live"),
      h("button", { class: "quiet square", title: "Keys", "aria-label": "Keys", onClick: () => setHelping(true) }, "?"),
      h(ThemeSwitch, null),
      session.user && button("Sign out", signOut, { class: "quiet" }),
    ),
    h("main", { ref: main, tabIndex: -1 }, failed(leaving.failure), outage(live, isEditing), page()),
    helping &&
      h(
        Dialog,
        { title: "Keys", onClose: () => setHelping(false) },
        table(
          ["Key", "Does"],
          keys.map(([key, does]) => [h("kbd", null, key), does]),
        ),
      ),
  );
}

signIn().then(
  (session) => render(h(App, { session }), document.body),
  (thrown) => {
    if (failureOf(thrown).signIn && !location.search) return location.replace(signInAddress());
    addEventListener("hashchange", () => location.reload());
    return render(h("main", null, unavailable(failureOf(thrown))), document.body);
  },
);
