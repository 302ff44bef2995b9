// @ts-check
// What the graph says of a node and of an edge at a glance.
/** @import {Edge, FlowNode, Json} from "../types.js" */
import { bare, isObject } from "../json.js";

/** @type {[sort: string, components: RegExp][]} The first that matches decides. Each sort has an icon, and a colour in flow.css. */
const sorts = [
  ["trigger", /^(signal|ticker|cron|http_server|kube_watch)$/],
  ["cluster", /^(kube_.*|wake|sleep)$/],
  ["send", /^(http_client|.*_send)$/],
  ["logic", /^(router|split|collect|delay|async|retry|array_filter)$/],
  ["show", /^(debug|display)$/],
];

/** @param {Pick<FlowNode, "component" | "module">} node */
export function sortOf({ component, module = "standard" }) {
  if (module !== "standard") return "module";
  return sorts.find(([, components]) => components.test(component))?.[0] ?? "data";
}

const longestLine = 30;
const mostLines = 3;

/** @param {Json | undefined} value */
function brief(value) {
  if (isObject(value)) return `{${Object.keys(value).join(", ")}}`;
  const text = bare(value).replace(/\s+/g, " ");
  return /^\{\{((?:(?!\}\}).)*)\}\}$/.exec(text)?.[1]?.trim() ?? text;
}

/** Returns a few lines on what an edge does. One that only passes its message or its context on has none. @param {Edge} edge */
export function summaryOf({ configuration }) {
  /** @type {string[]} */
  let lines = configuration === undefined || configuration === "{{$}}" ? [] : [brief(configuration)];
  if (isObject(configuration)) {
    const { conditions, context, ...rest } = configuration;
    const tests = Array.isArray(conditions) ? conditions.filter(isObject) : [];
    lines = [
      ...tests.map((test) => `${brief(test["route"])} if ${brief(test["condition"])}`),
      ...Object.entries(rest).map(([key, value]) => `${key}: ${brief(value)}`),
    ];
    if (lines.length === 0 && context !== undefined && !["$", "$.context"].includes(brief(context))) lines = [brief(context)];
  }
  if (lines.length > mostLines) lines = [...lines.slice(0, mostLines - 1), `and ${lines.length - mostLines + 1} more`];
  return lines.map((line) => (line.length > longestLine ? `${line.slice(0, longestLine - 1)}…` : line));
}
