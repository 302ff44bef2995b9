// @ts-check
// The dialog from which a new node is chosen.
/** @import {Offer} from "../types.js" */
import { h } from "preact";
import { useState } from "preact/hooks";
import { icon } from "../icons.js";
import { Dialog, onForm } from "../widgets.js";
import { sortOf } from "./looks.js";

/** @param {{offers: Offer[], onPick: (offer: Offer) => void, onClose: () => void}} props */
export function Palette({ offers, onPick, onClose }) {
  const [search, setSearch] = useState(""),
    wanted = search.trim().toLowerCase();
  /** @param {Offer} offer */
  const rank = ({ name, description = "" }) =>
    name === wanted ? 0 : name.includes(wanted) ? 1 : description.toLowerCase().includes(wanted) ? 2 : 3;
  const found = offers.filter((offer) => rank(offer) < 3).sort((a, b) => rank(a) - rank(b));
  return h(
    Dialog,
    { title: "Add a node", onClose },
    h(
      "form",
      { onSubmit: onForm(() => found[0] && onPick(found[0])) },
      h("input", {
        type: "search",
        placeholder: "Search components",
        "aria-label": "Search components",
        value: search,
        onInput: (event) => setSearch(event.currentTarget.value),
      }),
    ),
    h(
      "div",
      { class: "palette" },
      found.length === 0 && h("p", null, "No component matches."),
      found.map((offer) =>
        h(
          "button",
          { class: `quiet ${sortOf({ ...offer, component: offer.name })}`, onClick: () => onPick(offer) },
          h("strong", null, icon(sortOf({ ...offer, component: offer.name })), offer.module === "standard" ? offer.name : `${offer.module}/${offer.name}`),
          h("small", null, offer.description),
        ),
      ),
    ),
  );
}
