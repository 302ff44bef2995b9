// @ts-check
// The editor's dialogs: a new node, a signal, and a conflict.
/** @import {CheckedFlow, Draft, Json, Offer, Ports, Ref, SignalState, Spec} from "../types.js" */
import { h } from "preact";
import { useState } from "preact/hooks";
import { call, flowPath, Refusal } from "../api.js";
import { useAction, useLoad } from "../hooks.js";
import { button, Dialog, failed, field, loading, onForm, select, submit } from "../widgets.js";
import { schemaField } from "./form.js";
import { nodeOf, portOf } from "./spec.js";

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
          { class: "quiet", onClick: () => onPick(offer) },
          h("strong", null, offer.module === "standard" ? offer.name : `${offer.module}/${offer.name}`),
          h("small", null, offer.description),
        ),
      ),
    ),
  );
}

/** @param {{target: Ref, spec: Spec, ports: Ports, onFired: (signal: SignalState) => void, onClose: () => void}} props */
export function Fire({ target, spec, ports, onFired, onClose }) {
  const inputs = (spec.nodes ?? []).flatMap(({ name }) =>
    (ports[name] ?? []).filter((port) => !port.source).map((port) => ({ end: `${name}:${port.name}`, port })),
  );
  const [end, setEnd] = useState((inputs.find(({ port }) => port.name === "_control") ?? inputs[0])?.end ?? "");
  const [data, setData] = useState(/** @type {Json | undefined} */ (undefined)),
    action = useAction();
  const fire = onForm((text) =>
    action.run(async () => {
      if (!end) throw new Refusal({ status: 400, message: "this flow has no input; add a signal node" });
      if (text("capture")) await call("POST", flowPath(target, "capture"));
      onFired(await call("POST", flowPath(target, "signals"), { node: nodeOf(end), port: portOf(end), data: data ?? {} }));
    }),
  );
  return h(
    Dialog,
    { title: "Fire a signal", onClose },
    h(
      "form",
      { onSubmit: fire },
      field(
        "Input",
        select(
          "Input",
          end,
          inputs.map((input) => [input.end, input.end]),
          (chosen) => (setEnd(chosen), setData(undefined)),
        ),
      ),
      h(
        "div",
        { key: end },
        schemaField({
          label: "message",
          schema: inputs.find((input) => input.end === end)?.port.schema ?? {},
          value: data,
          onChange: setData,
        }),
      ),
      h(
        "label",
        { class: "check" },
        h("input", { type: "checkbox", name: "capture", defaultChecked: true }),
        "Keep this flow's messages in its traces, for 10 minutes",
      ),
      failed(action.failure),
      h("div", { class: "actions" }, button("Cancel", onClose), submit("Fire", action.busy)),
    ),
  );
}

/** Shows a manifest, with the lines marked that the other lacks. @param {string} title @param {string} yaml @param {string} other */
function version(title, yaml, other) {
  const shared = new Set(other.split("\n"));
  return h(
    "section",
    null,
    h("h3", null, title),
    h(
      "pre",
      { class: "card text", tabIndex: 0 },
      yaml.split("\n").map((line) => (shared.has(line) ? `${line}\n` : h("mark", null, `${line}\n`))),
    ),
  );
}

/** @param {{target: Ref, mine: Spec, theirs: Draft, onTake: () => void, onReplace: (theirs: Draft) => void, onClose: () => void}} props */
export function Conflict({ target, mine, theirs: latest, onTake, onReplace, onClose }) {
  // Only the version that is shown may be replaced. One that comes meanwhile is another conflict.
  const [theirs] = useState(latest);
  /** @param {Spec} spec */
  const yamlOf = async (spec) => /** @type {CheckedFlow} */ (await call("POST", flowPath(target, "check"), { spec })).yaml;
  const { value, failure } = useLoad(() => Promise.all([yamlOf(theirs.spec), yamlOf(mine)]), []);
  return h(
    Dialog,
    { title: "Someone else has changed this flow", wide: true, onClose },
    value
      ? h("div", { class: "versions" }, version("In the cluster", value[0], value[1]), version("Yours", value[1], value[0]))
      : (failed(failure) ?? loading()),
    h(
      "div",
      { class: "actions" },
      button("Keep editing", onClose),
      button("Replace theirs with mine", () => onReplace(theirs), { class: "danger" }),
      button("Discard mine", onTake, { class: "primary" }),
    ),
  );
}
