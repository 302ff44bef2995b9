// @ts-check
// What a flow's debug nodes have printed, newest first.
/** @import {Printed} from "../types.js" */
/** @import {useRuns} from "./runs.js" */
import { h } from "preact";
import { useState } from "preact/hooks";
import { parse, pretty } from "../json.js";
import { button, notice, select } from "../widgets.js";

/** @param {Printed} printed */
const keyOf = ({ time, node, run }) => `${time} ${node} ${run}`;

/** @param {string} text */
function indented(text) {
  try {
    return pretty(parse(text));
  } catch {
    // The end of a long message was cut off.
    return text;
  }
}

/** @param {{runs: ReturnType<typeof useRuns>, onOpenRun: (id: string) => void}} props */
export function Debug({ runs: { list, failure }, onOpenRun }) {
  const [node, setNode] = useState("");
  const [paused, setPaused] = useState(/** @type {Printed[] | undefined} */ (undefined));
  const [cleared, setCleared] = useState(new Set());
  const all = paused ?? list?.printed ?? [];
  const shown = all.filter((one) => !cleared.has(keyOf(one)) && (!node || one.node === node)).reverse();
  /** @type {[string, string][]} */
  const nodes = [...new Set(all.map((one) => one.node))].sort().map((name) => [name, name]);
  /** @param {Printed} printed */
  const entry = (printed) =>
    h(
      "div",
      { key: keyOf(printed), class: "printed" },
      h(
        "div",
        { class: "bar" },
        h("strong", null, printed.node),
        h("small", null, new Date(printed.time).toLocaleTimeString()),
        list?.runs.some((run) => run.id === printed.run) && button("Its run", () => onOpenRun(printed.run), { class: "quiet" }),
      ),
      h("pre", { class: "text", tabIndex: 0 }, indented(printed.text)),
    );
  return h(
    "section",
    { class: "runs", "aria-label": "Debug output" },
    h(
      "div",
      { class: "bar filters" },
      select("Debug node", node, [["", "All nodes"], ...nodes], setNode),
      button(paused ? "Follow" : "Pause", () => setPaused(paused ? undefined : all)),
      button("Clear", () => setCleared(new Set(all.map(keyOf)))),
    ),
    failure && notice(failure.status === 403 ? "error" : "info", failure.message),
    shown.length === 0 && !failure && h("p", null, "What reaches a debug node appears here."),
    shown.map(entry),
  );
}
