// @ts-check
// The overview's rows. Only those near the window are in the document, so thousands cost no more than thirty.
/** @import {Row} from "../types.js" */
import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { forPage, kindName, length, number, took } from "../format.js";
import { useKeys } from "../hooks.js";
import { icon } from "../icons.js";
import { linkTo } from "../route.js";
import { wakes } from "../sleep.js";
import { strip } from "../timeline.js";
import { address, badge } from "../widgets.js";

// The height is also in overview.css.
const rowHeight = 48,
  spare = 12;

/** @typedef {{key: string, row?: Row, heading?: string, member?: boolean}} Line */

/** @param {Row} row */
const heads = (row) => row.kind === "Environment" || row.kind === "Preview";

/** Names the group that a row heads or is in. A preview's has its whole namespace. @param {Row} row */
export const groupOf = (row) => `${row.namespace}/${row.kind === "Environment" ? row.name : (row.environment ?? "")}`;

/**
 * Puts each Environment and preview before its members, and the rest last. Each of those stays while a member does.
 * @param {Row[]} all @param {Row[]} shown @returns {Line[]}
 */
export function group(all, shown) {
  /** @type {Map<string, {row: Row, members: Row[], shown?: boolean}>} */
  const groups = new Map(all.filter(heads).map((row) => [groupOf(row), { row, members: [] }]));
  /** @type {Line[]} */
  const grouped = [],
    rest = [];
  for (const row of shown) {
    const home = groups.get(groupOf(row));
    if (!home) rest.push({ key: row.uid, row });
    else home.shown = true;
    if (home && home.row !== row) home.members.push(row);
  }
  for (const { row, members, shown } of groups.values()) {
    if (shown) grouped.push({ key: row.uid, row }, ...members.map((member) => ({ key: member.uid, row: member, member: true })));
  }
  return grouped.concat(
    grouped.length && rest.length ? [{ key: "rest", heading: `Not in an environment (${number(rest.length)})` }] : [],
    rest,
  );
}

/** @param {Row} row @param {number} span @param {number} now */
function cells(row, span, now) {
  const why = forPage(row.why);
  /** The cell lies above the row's link, so that its tooltip and its address work. @param {MouseEvent} event */
  const onClick = ({ target }) => target instanceof HTMLAnchorElement || (location.hash = linkTo(row));
  const lastWake = wakes(row).at(-1);
  const about = [kindName(row.kind), row.kind !== "Preview" && row.namespace, row.owner, row.expires && `ends in ${length(row.expires - now)}`]
    .filter(Boolean)
    .join(" · ");
  return [
    h(
      "div",
      { role: "cell", class: "name" },
      icon(row.kind),
      h("div", null, h("a", { href: linkTo(row), title: row.name }, row.name), h("small", null, about)),
    ),
    h("div", { role: "cell" }, badge(row.state, row.trouble)),
    h("div", { role: "cell", class: "why", title: why, onClick }, h("span", null, why), h("small", { class: "code" }, address(row.address))),
    h("div", { role: "cell", class: "timeline" }, row.power && strip(row, span, now)),
    h("div", { role: "cell", class: "wake" }, lastWake && took(lastWake.took)),
  ];
}

/** Moves the focus among the rows. The browser scrolls after it, which brings more of them. @param {number} by */
export function stepFocus(by) {
  const links = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".rows .name a")]);
  const at = links.findIndex((link) => link === document.activeElement);
  (at < 0 ? links.find((link) => link.getBoundingClientRect().top > 2 * rowHeight) : links[at + by])?.focus();
}

/** @param {{lines: Line[], span: number, now: number}} props */
export function List({ lines, span, now }) {
  const body = useRef(/** @type {HTMLDivElement | null} */ (null)),
    [top, setTop] = useState(0),
    [fit, setFit] = useState(20);
  useLayoutEffect(() => {
    const measure = () => {
      setTop(Math.floor(-(body.current?.getBoundingClientRect().top ?? 0) / rowHeight));
      setFit(Math.ceil(innerHeight / rowHeight));
    };
    const mounted = new AbortController();
    for (const event of ["scroll", "resize"]) addEventListener(event, measure, { signal: mounted.signal });
    measure();
    return () => mounted.abort();
  }, [lines.length]);
  useKeys({ j: () => stepFocus(1), k: () => stepFocus(-1), ArrowDown: () => stepFocus(1), ArrowUp: () => stepFocus(-1) });

  const first = Math.max(0, top - spare),
    near = lines.slice(first, Math.max(0, top) + fit + spare);
  return h(
    "div",
    { class: "card list", role: "table", "aria-label": "Everything", "aria-rowcount": lines.length + 1 },
    h(
      "div",
      { class: "row head", role: "row", "aria-rowindex": 1 },
      [["Name"], ["State"], ["Why", "why"], [`Last ${length(span)}`, "timeline"], ["Last wake", "wake"]].map(([label, name]) =>
        h("div", { role: "columnheader", class: name }, label),
      ),
    ),
    h(
      "div",
      {
        ref: body,
        class: "rows",
        role: "rowgroup",
        style: { height: `${lines.length * rowHeight}px`, paddingTop: `${first * rowHeight}px` },
      },
      near.map(({ key, row, heading, member }, i) =>
        h(
          "div",
          {
            key,
            role: "row",
            "aria-rowindex": first + i + 2,
            class: `row ${member ? "member" : !row || heads(row) ? "group" : ""}`,
          },
          row ? cells(row, span, now) : h("div", { role: "cell", class: "heading" }, heading),
        ),
      ),
    ),
  );
}
