// @ts-check
// The first page: everything, with its filters.
/** @import {Live} from "../live.js" */
/** @import {Row, Session} from "../types.js" */
import { Fragment, h } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { call, path } from "../api.js";
import { kindName, toneOf } from "../format.js";
import { useAction, useClock, useKeys, useLoad } from "../hooks.js";
import { icon } from "../icons.js";
import { isConfined, namespacesOf } from "../live.js";
import { tones, useSpan } from "../timeline.js";
import { blank, button, Dialog, failed, field, loading, notice, onForm, select, submit, unavailable } from "../widgets.js";
import { group, groupOf, List, stepFocus } from "./list.js";
import { summary } from "./summary.js";

/** @typedef {{search: string, namespace: string, kind: string, tone: string, mine: boolean}} Filter */

/** @type {Filter} */
export const noFilter = { search: "", namespace: "", kind: "", tone: "", mine: false };

/** @type {WeakMap<Row, string>} */
const texts = new WeakMap();

/** @param {Row} row */
function textOf(row) {
  let text = texts.get(row);
  if (!text)
    texts.set(
      row,
      (text = [row.name, row.namespace, row.kind, kindName(row.kind), row.state, row.why, row.address, row.environment, row.owner]
        .join(" ")
        .toLowerCase()),
    );
  return text;
}

/** @param {Live} live @param {Filter} filter */
function matching({ rows, link }, { search, namespace, kind, tone, mine }) {
  // What is in someone's Environment or preview is theirs too.
  const owned = new Set(rows.filter((row) => row.owner && row.owner === link.user).map(groupOf));
  const wanted = search.toLowerCase().split(/\s+/).filter(Boolean);
  return rows.filter(
    (row) =>
      (!mine || owned.has(groupOf(row))) &&
      (!namespace || row.namespace === namespace) &&
      (!kind || row.kind === kind) &&
      (!tone || (row.trouble ? "failed" : toneOf(row.state)) === tone) &&
      wanted.every((word) => textOf(row).includes(word)),
  );
}

/** @param {{onAdded: (namespace: string) => void, onClose: () => void}} props */
function AddNamespace({ onAdded, onClose }) {
  const action = useAction();
  return h(
    Dialog,
    { title: "Add a namespace", onClose },
    h(
      "form",
      {
        onSubmit: onForm((text) =>
          action.run(() => call("POST", path("namespaces", text("namespace"))).then(() => (onAdded(text("namespace")), onClose()))),
        ),
      },
      field(
        "Namespace",
        h("input", { name: "namespace", required: true }),
        "You may not watch the whole cluster, so the console watches those that you name.",
      ),
      failed(action.failure),
      h("div", { class: "actions" }, submit("Add", action.busy)),
    ),
  );
}

/** Says which kinds are missing from the list, and why. A kind that the cluster lacks has nothing to miss. @param {Live} live @param {string} namespace */
function gaps(live, namespace) {
  const sources = live.sources.filter(
    (source) => source.kind !== "Event" && (!namespace || !source.namespace || source.namespace === namespace),
  );
  const troubled = sources.filter(({ failure }) => failure && failure.status !== 501 && failure.status !== 404);
  const refused = Map.groupBy(
    troubled.filter((source) => source.failure?.status === 403),
    (source) => source.namespace,
  );
  const broken = troubled.find((source) => source.failure?.status !== 403);
  return {
    total:
      sources.length > 0 && sources.every((source) => source.failure)
        ? sources.find((source) => source.kind === "Application")?.failure
        : undefined,
    notices: [
      [...refused].map(([where, of]) =>
        notice(
          "info",
          `In ${where} you may not watch these, so they are left out: ${of
            .map((source) => kindName(source.kind))
            .sort()
            .join(", ")}.`,
        ),
      ),
      broken && !live.link.failure && notice("warning", `The kind ${broken.kind} may be out of date: ${broken.failure?.message}`),
    ],
  };
}

/** @param {{live: Live, session: Session, home: string, filter: Filter, setFilter: (filter: Filter) => void}} props */
export function Overview({ live, session, home, filter, setFilter }) {
  const { now } = useClock(),
    { span, control } = useSpan(live.rows, now),
    search = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [adding, setAdding] = useState(false);
  useKeys({ "/": () => search.current?.select() });
  const shown = useMemo(() => matching(live, filter), [live.rows, live.link.user, filter]),
    lines = useMemo(() => group(live.rows, shown), [shown]);
  const { total, notices } = gaps(live, filter.namespace),
    addNamespace = isConfined(live) && button("Add a namespace", () => setAdding(true));
  const { value: creatable = [] } = useLoad(
    () => /** @type {Promise<string[]>} */ (call("GET", path("namespaces", home, "can"))),
    [home, live.namespaces?.join()],
  );
  const create = [
    creatable.includes("Flow") && h("a", { class: "button", href: "#/new-flow" }, icon("Flow"), "New flow"),
    creatable.includes("Environment") && h("a", { class: "button primary", href: "#/new-environment" }, icon("plus"), "New environment"),
  ];

  /** @param {"namespace" | "kind" | "tone"} name @param {string} label @param {string} all @param {[string, string][]} options */
  const choice = (name, label, all, options) =>
    select(label, filter[name], [["", all], ...options], (value) => setFilter({ ...filter, [name]: value }));
  const content = () => {
    if (lines.length > 0) return h(List, { lines, span, now });
    if (live.loading) return loading();
    if (total) return unavailable(total);
    if (live.noRights)
      return blank("lock", "You may see no environments", [
        `You are signed in as ${session.user}, in ${session.groups?.length ? `the groups ${session.groups.join(", ")}` : "no group"}. `,
        "An administrator of the cluster can bind a role, such as view or edit, to one of those names. ",
        "If you are here for the savings, those have a page of their own.",
      ]);
    if (live.rows.length > 0)
      return blank(
        "search",
        "Nothing matches",
        "No thing passes the search and the filters.",
        button("Clear them", () => setFilter(noFilter)),
      );
    return blank("moon", "Nothing here yet", [
      "Create an environment from a template, or lend sleep to a workload that you run: ",
      h("code", null, "dormouse adopt deployment/NAME"),
    ]);
  };
  return h(
    Fragment,
    null,
    h("div", { class: "bar title" }, h("h1", null, "Overview"), h("div", { class: "actions" }, create)),
    live.rows.length > 0 && !total && summary(shown, span, control, now),
    h(
      "div",
      { class: "bar filters", role: "search" },
      h(
        "label",
        { class: "search" },
        icon("search"),
        h("input", {
          ref: search,
          type: "search",
          placeholder: "Search",
          "aria-label": "Search",
          value: filter.search,
          onInput: (event) => setFilter({ ...filter, search: event.currentTarget.value }),
          onKeyDown: (event) => (event.key === "ArrowDown" || event.key === "Enter") && (event.preventDefault(), stepFocus(1)),
        }),
        h("kbd", null, "/"),
      ),
      choice(
        "namespace",
        "Namespace",
        "All namespaces",
        [...new Set([...namespacesOf(live), filter.namespace])].filter(Boolean).map((name) => [name, name]),
      ),
      choice(
        "kind",
        "Kind",
        "All kinds",
        [...new Set(live.sources.map((source) => source.kind))]
          .filter((kind) => kind !== "Event")
          .sort((a, b) => kindName(a).localeCompare(kindName(b)))
          .map((kind) => [kind, kindName(kind)]),
      ),
      choice("tone", "State", "All states", tones),
      h("button", { type: "button", "aria-pressed": filter.mine, onClick: () => setFilter({ ...filter, mine: !filter.mine }) }, "Mine"),
      addNamespace,
    ),
    !total && notices,
    content(),
    adding && h(AddNamespace, { onAdded: (namespace) => setFilter({ ...filter, namespace }), onClose: () => setAdding(false) }),
  );
}
