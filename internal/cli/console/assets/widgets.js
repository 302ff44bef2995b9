// @ts-check
// The pieces that pages share. Text is only ever a child or an attribute, so nothing from a cluster can become markup.
/** @import {ComponentChildren} from "preact" */
/** @import {Failure} from "./types.js" */
import { h } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { signInAddress } from "./api.js";
import { forPage, length, toneOf, words } from "./format.js";
import { icon } from "./icons.js";

/** @param {string} state @param {boolean} [trouble] */
export const badge = (state, trouble) => h("span", { class: `badge ${trouble ? "failed" : toneOf(state)}` }, words(state));

/** @param {string} label @param {() => void} onClick @param {{icon?: string, class?: string, disabled?: boolean, title?: string}} [options] */
export const button = (label, onClick, { icon: picture, ...rest } = {}) =>
  h("button", { type: "button", onClick, ...rest }, picture && icon(picture), label);

/** @param {string} picture @param {string} label @param {() => void} onClick @param {boolean} [disabled] */
export const iconButton = (picture, label, onClick, disabled) =>
  h("button", { type: "button", class: "quiet square", title: label, "aria-label": label, onClick, disabled }, icon(picture));

/** @param {string} label @param {boolean} [busy] */
export const submit = (label, busy) => h("button", { type: "submit", class: "primary", "aria-busy": busy }, label);

/** @param {"info" | "warning" | "error"} level @param {...ComponentChildren} content */
export const notice = (level, ...content) =>
  h("div", { class: `notice ${level}`, role: level === "info" ? "status" : "alert" }, level !== "info" && icon("alert"), ...content);

/** @param {Failure | undefined} failure */
export const failed = (failure) =>
  failure && notice("error", h("span", null, failure.status === 403 && h("strong", null, "Not allowed. "), forPage(failure.message)));

/** Fills a place that has nothing to show. @param {string} picture @param {string} title @param {ComponentChildren} text @param {...ComponentChildren} actions */
export const blank = (picture, title, text, ...actions) =>
  h(
    "div",
    { class: "blank" },
    icon(picture),
    h("h2", null, title),
    h("p", null, text),
    actions.length > 0 && h("div", { class: "actions" }, ...actions),
  );

/** Fills the place of something that could not be read. @param {Failure} failure */
export function unavailable({ status, message, signIn }) {
  if (signIn) return blank("lock", "You are signed out", "", h("a", { class: "button primary", href: signInAddress() }, "Sign in"));
  if (status === 401) return blank("lock", "Open the console from its address", message);
  if (status === 403)
    return blank("lock", "You may not see this", [message, h("br", null), "An administrator of the cluster can give you that right."]);
  if (status === 404) return blank("search", "Not found", message);
  return blank(status === 0 || status >= 502 ? "plug" : "alert", status === 0 ? "Disconnected" : "This could not be read", message);
}

export const loading = () =>
  h(
    "div",
    { class: "loading", role: "status", "aria-label": "Loading" },
    [1, 2, 3, 4].map(() => h("div", null)),
  );

/** @param {string} title @param {...ComponentChildren} content */
export const card = (title, ...content) => h("section", { class: "card" }, h("h2", null, title), ...content);

/** @param {string[]} headings @param {ComponentChildren[][]} rows */
export const table = (headings, rows) =>
  h(
    "div",
    { class: "scrolls" },
    h(
      "table",
      null,
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          headings.map((heading) => h("th", { scope: "col" }, heading)),
        ),
      ),
      h(
        "tbody",
        null,
        rows.map((cells) =>
          h(
            "tr",
            null,
            cells.map((cell, column) => h("td", { "data-heading": headings[column] }, cell)),
          ),
        ),
      ),
    ),
  );

/** @param {number | string | undefined} at @param {number} now */
export function when(at, now) {
  if (!at) return "";
  const date = new Date(at),
    away = date.getTime() - now;
  // A cluster's clock may be a little ahead.
  return h(
    "time",
    { dateTime: date.toISOString(), title: date.toLocaleString() },
    away > 5000 ? `in ${length(away)}` : away > -2000 ? "just now" : `${length(-away)} ago`,
  );
}

/** Is a link only if it is a web address, so that no object can offer a script. @param {string | undefined} text */
export const address = (text) =>
  text &&
  (/^https?:\/\//.test(text) ? h("a", { class: "code", href: text, target: "_blank", rel: "noreferrer" }, text) : h("code", null, text));

/** @param {string} label @param {ComponentChildren} control @param {ComponentChildren} [hint] @param {boolean} [required] */
export const field = (label, control, hint, required) =>
  h(
    "label",
    { class: "field" },
    h("span", { class: "label" }, label, required && h("em", null, "required")),
    control,
    hint && h("small", null, hint),
  );

/** @param {string} name @param {string} value @param {[value: string, label: string][]} options @param {(value: string) => void} choose */
export const select = (name, value, options, choose) =>
  h(
    "select",
    {
      "aria-label": name,
      value,
      onChange: (/** @type {Event} */ event) => choose(/** @type {HTMLSelectElement} */ (event.currentTarget).value),
    },
    options.map(([option, label]) => h("option", { value: option }, label)),
  );

/** @param {(text: (name: string) => string) => void} use */
export const onForm = (use) => (/** @type {Event} */ event) => {
  event.preventDefault();
  const data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
  use((name) => String(data.get(name) ?? ""));
};

/** The browser keeps the focus inside, and Escape closes it. @param {{title: string, onClose: () => void, wide?: boolean, children?: ComponentChildren}} props */
export function Dialog({ title, onClose, wide, children }) {
  const ref = useRef(/** @type {HTMLDialogElement | null} */ (null)),
    id = useId();
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    // Closing it before it is removed gives the focus back.
    return () => dialog?.close();
  }, []);
  return h(
    "dialog",
    { ref, class: wide ? "wide" : "", "aria-labelledby": id, onClose },
    h("h2", { id }, title),
    children,
    iconButton("close", "Close", onClose),
  );
}
