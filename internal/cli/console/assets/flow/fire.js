// @ts-check
// The dialog that starts a run with a signal.
/** @import {Json, Ports, Ref, SignalState, StoredFlow} from "../types.js" */
/** @import {Mistake} from "./draft.js" */
import { h } from "preact";
import { useState } from "preact/hooks";
import { call, flowPath } from "../api.js";
import { useAction } from "../hooks.js";
import { button, Dialog, failed, field, notice, onForm, select } from "../widgets.js";
import { schemaField } from "./form.js";
import { nodeOf, portOf } from "./spec.js";

/** @typedef {{end?: string, messages: Record<string, Json | undefined>, mistakes: Record<string, Mistake[]>}} Firing What was typed, for each input. */

/** @type {Map<string, Firing>} It is kept for each flow, since a signal is often fired again with a small change. */
const lastFirings = new Map();

/** Says what would run, if that is not what the graph shows. @param {StoredFlow} stored @param {boolean} hasProblems */
function caveat({ generation, status: { runningGeneration } }, hasProblems) {
  if (!hasProblems || runningGeneration === generation) return undefined;
  if (!runningGeneration) return notice("error", "This flow has problems, and has never run. Correct them first.");
  return notice("warning", `Generation ${generation} has problems, so this runs generation ${runningGeneration}, which the graph does not show.`);
}

/** @param {{target: Ref, stored: StoredFlow, ports: Ports, hasProblems: boolean, onFired: (signal: SignalState) => void, onClose: () => void}} props */
export function Fire({ target, stored, ports, hasProblems, onFired, onClose }) {
  const key = flowPath(target);
  const [, redraw] = useState({});
  const action = useAction();
  const firing = lastFirings.get(key) ?? { messages: {}, mistakes: {} };
  lastFirings.set(key, firing);

  // A response answers a caller, and a signal has none.
  const inputs = (stored.spec.nodes ?? []).flatMap(({ name }) =>
    (ports[name] ?? []).filter((port) => !port.source && port.name !== "response").map((port) => ({ end: `${name}:${port.name}`, port })),
  );
  const input = inputs.find(({ end }) => end === firing.end) ?? inputs.find(({ port }) => port.name === "_control");
  const end = input?.end ?? "";
  /** @param {() => void} change */
  const update = (change) => {
    change();
    redraw({});
  };
  const fire = onForm((text) =>
    action.run(async () => {
      if (text("capture")) await call("POST", flowPath(target, "capture"));
      onFired(await call("POST", flowPath(target, "signals"), { node: nodeOf(end), port: portOf(end), data: firing.messages[end] ?? {} }));
    }),
  );
  /** @type {[string, string][]} */
  const options = inputs.map((one) => [one.end, one.end]);
  const endpoint = stored.status.endpoints?.[0];
  const request = endpoint ? ` To try its start, send a request to ${endpoint.externalURL ?? endpoint.url}.` : "";
  const message =
    input &&
    schemaField({
      label: "message",
      path: "/message",
      schema: input.port.schema ?? {},
      value: firing.messages[end],
      onChange: (value) => update(() => (firing.messages[end] = value)),
      typing: {
        mistakes: firing.mistakes[end] ?? [],
        change: (_, edit) => update(() => (firing.mistakes[end] = edit(firing.mistakes[end] ?? []))),
      },
    });
  const cannotRun = hasProblems && !stored.status.runningGeneration;
  return h(
    Dialog,
    { title: "Fire a signal", onClose },
    h(
      "form",
      { onSubmit: fire },
      caveat(stored, hasProblems),
      field(
        "Input",
        select("Input", end, input ? options : [["", "Choose…"], ...options], (chosen) => update(() => (firing.end = chosen))),
        !input && `This flow has no signal node, so a run would begin in its middle.${request}`,
      ),
      h("div", { key: end }, message),
      h(
        "label",
        { class: "check" },
        h("input", { type: "checkbox", name: "capture", defaultChecked: true }),
        "Keep this flow's messages in its traces, for 10 minutes",
      ),
      failed(action.failure),
      h(
        "div",
        { class: "actions" },
        button("Cancel", onClose),
        h("button", { type: "submit", class: "primary", "aria-busy": action.busy, disabled: !input || cannotRun }, "Fire"),
      ),
    ),
  );
}
