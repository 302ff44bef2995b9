// @ts-check
// The forms beside the graph: of a node, an edge, or the flow itself.
/** @import {Edge, FlowNode, Offer, Ports, Schema, Spec} from "../types.js" */
/** @import {Selection} from "./graph.js" */
import { Fragment, h } from "preact";
import { isObject } from "../json.js";
import { button } from "../widgets.js";
import { schemaField, Typed } from "./form.js";
import { edgeID, nodeOf, offerFor, portOf, replaceEdge, replaceNode } from "./spec.js";

/** @typedef {{spec: Spec, ports: Ports, offers: Offer[], onChange: (spec: Spec) => void, onSelect: (selection: Selection) => void, onRemove: () => void}} Editing */

// These are a Flow's own fields, which no component describes.
/** @type {Schema} */
const flowSchema = {
  type: "object",
  properties: {
    description: { type: "string" },
    durable: { type: "boolean", default: false, description: "Stores each step before it runs." },
    serviceAccountName: { type: "string", default: "default", description: "Whom its nodes act as in Kubernetes." },
    secrets: { type: "array", items: { type: "string" }, description: "Those that may be named as [[secret:NAME/KEY]]." },
    project: { type: "string" },
  },
};

/** @type {Schema} */
const exposeSchema = {
  type: "object",
  properties: {
    port: { type: "integer", default: 80 },
    ingress: {
      type: "object",
      required: ["host"],
      properties: { host: { type: "string" }, className: { type: "string" }, tlsSecretName: { type: "string" } },
    },
  },
};

/** @type {Schema} */
const retrySchema = {
  type: "object",
  properties: {
    maxAttempts: { type: "integer", default: 3 },
    initialDelayMs: { type: "integer", default: 1000 },
    backoffCoefficient: { type: "string", default: "2" },
    maxDelayMs: { type: "integer", default: 30000 },
    timeoutMs: { type: "integer" },
    nonRetryableErrorCodes: { type: "array", items: { type: "string" } },
  },
};

/** @param {string} kind @param {string} title @param {() => void} onRemove */
const heading = (kind, title, onRemove) =>
  h("div", { class: "bar" }, h("h2", null, h("small", null, kind), title), button("Remove", onRemove, { class: "quiet danger" }));

/** @param {Editing} editing @param {FlowNode} node */
export function nodeForm({ spec, offers, onChange, onSelect, onRemove }, node) {
  const offer = offerFor(offers, node),
    settings = offer?.settings ?? {};
  /** @param {Partial<FlowNode>} change */
  const edit = (change) => onChange(replaceNode(spec, node.name, { ...node, ...change }));
  /** @param {string} name */
  const read = (name) => {
    if (!/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(name))
      throw new Error("A name has up to 63 lower-case letters, digits and dashes, and no dash at either end.");
    if (name !== node.name && spec.nodes?.some((other) => other.name === name)) throw new Error("Another node has this name.");
    return name;
  };
  const hasSettings = settings.properties || settings.type !== "object" || node.settings !== undefined;
  return h(
    Fragment,
    null,
    heading("Node", node.component, onRemove),
    h("p", null, offer?.description ?? `The module ${node.module ?? "standard"} does not offer this component.`),
    h(Typed, {
      label: "name",
      schema: {},
      value: node.name,
      notation: { read, show: String },
      needed: true,
      onChange: (name) => (edit({ name: String(name) }), onSelect({ node: String(name) })),
    }),
    hasSettings &&
      schemaField({ label: "settings", schema: settings, value: node.settings, onChange: (value) => edit({ settings: value }) }),
    (node.expose !== undefined || node.component === "http_server" || node.module) &&
      h(
        "details",
        { open: node.expose !== undefined },
        h("summary", null, "How it is reached"),
        schemaField({ label: "expose", schema: exposeSchema, value: node.expose, onChange: (expose) => edit({ expose }) }),
      ),
  );
}

/** @param {Editing} editing @param {Edge} edge */
export function edgeForm({ spec, ports, onChange, onRemove }, edge) {
  /** @param {string} end @param {boolean} source */
  const schemaAt = (end, source) =>
    ports[nodeOf(end)]?.find((port) => port.name === portOf(end) && Boolean(port.source) === source)?.schema ?? {};
  /** @param {Partial<Edge>} change */
  const edit = (change) => onChange(replaceEdge(spec, edgeID(edge), { ...edge, ...change }));
  const takes = schemaAt(edge.to, false),
    given = Object.keys(schemaAt(edge.from, true).properties ?? {});
  return h(
    Fragment,
    null,
    heading("Edge", `${edge.from} → ${edge.to}`, onRemove),
    h("p", null, "Any field may hold an expression over the output:"),
    h(
      "div",
      { class: "chips code" },
      ["", ...given.map((name) => `.${name}`)].map((rest) => h("span", null, `{{$${rest}}}`)),
    ),
    schemaField({
      label: "configuration",
      schema: takes,
      value: edge.configuration,
      expressions: true,
      onChange: (value) => edit({ configuration: value ?? (takes.properties && {}) }),
    }),
    h(
      "details",
      { open: edge.retryPolicy !== undefined },
      h("summary", null, "Retries"),
      schemaField({ label: "retryPolicy", schema: retrySchema, value: edge.retryPolicy, onChange: (retryPolicy) => edit({ retryPolicy }) }),
    ),
  );
}

/** @param {Editing} editing */
export function flowForm({ spec: { nodes, edges, ...own }, onChange }) {
  return h(
    Fragment,
    null,
    h("p", null, "Choose a node or an edge to edit it."),
    schemaField({
      label: "flow",
      schema: flowSchema,
      value: own,
      onChange: (value) => onChange({ ...(isObject(value) ? value : {}), nodes, edges }),
    }),
  );
}
