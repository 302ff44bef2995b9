// @ts-check
// The forms beside the graph: of a node, an edge, or the flow itself.
/** @import {ComponentChildren} from "preact" */
/** @import {Edge, FlowNode, Offer, Ports, Schema} from "../types.js" */
/** @import {Content, Mistake, useDraft} from "./draft.js" */
/** @import {Typing} from "./form.js" */
/** @import {Selection} from "./graph.js" */
import { Fragment, h } from "preact";
import { useRef, useState } from "preact/hooks";
import { count } from "../format.js";
import { isObject } from "../json.js";
import { button, field, select } from "../widgets.js";
import { schemaField, Typed } from "./form.js";
import { edgeID, nodeOf, offerFor, portOf, replaceEdge, replaceNode } from "./spec.js";

/**
 * @typedef {object} Editing
 * @property {ReturnType<typeof useDraft>} draft
 * @property {Ports} ports
 * @property {Offer[]} offers
 * @property {(selection: Selection) => void} onSelect
 * @property {(from: string, to: string, instead?: string) => void} onConnect
 * @property {() => void} onDuplicate
 * @property {() => void} onRemove
 */

/** @type {Schema} */
const milliseconds = { type: "integer", minimum: 1, maximum: 2 ** 31 - 1 };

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
    port: { type: "integer", minimum: 1, maximum: 65535, default: 80 },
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
    maxAttempts: { type: "integer", minimum: 1, maximum: 100, default: 3 },
    initialDelayMs: { ...milliseconds, default: 1000 },
    backoffCoefficient: { type: "string", default: "2" },
    maxDelayMs: { ...milliseconds, default: 30000 },
    timeoutMs: milliseconds,
    nonRetryableErrorCodes: { type: "array", items: { type: "string" } },
  },
};

/** @param {string} kind @param {string} title @param {...ComponentChildren} actions */
const heading = (kind, title, ...actions) =>
  h("div", { class: "bar" }, h("h2", null, h("small", null, kind), title), h("div", { class: "actions" }, ...actions));

/** @param {Editing} editing */
const removeButton = ({ onRemove }) => button("Remove", onRemove, { class: "quiet danger" });

/** @param {Editing} editing */
const duplicateButton = ({ onDuplicate }) => button("Duplicate", onDuplicate, { class: "quiet" });

/** A part of a form that is rarely needed. Only the user closes it. @param {{title: string, used: boolean, children?: ComponentChildren}} props */
function Section({ title, used, children }) {
  const [open, setOpen] = useState(used);
  /** @param {Event} event */
  const onToggle = ({ currentTarget }) => setOpen(currentTarget instanceof HTMLDetailsElement && currentTarget.open);
  return h("details", { open, onToggle }, h("summary", null, title), children);
}

/**
 * Keeps the mistakes of one part of the flow in the draft.
 * @param {Editing["draft"]} draft @param {{node?: string, edge?: string}} part @param {string} group Tells its edits from other parts'.
 * @returns {Typing}
 */
function typingOf(draft, part, group) {
  /** @param {Mistake} one */
  const isOwn = (one) => one.node === part.node && one.edge === part.edge;
  return {
    mistakes: draft.mistakes.filter(isOwn),
    change: (path, edit) =>
      draft.edit(({ spec, mistakes }) => {
        const own = edit(mistakes.filter(isOwn)).map((one) => ({ ...one, ...part }));
        return { spec, mistakes: [...mistakes.filter((one) => !isOwn(one)), ...own] };
      }, group + path),
  };
}

/**
 * Renames a node while its name is typed. Each keystroke starts from the flow as it was when the user entered the field, so the
 * names that are passed on the way leave no mark.
 * @param {{editing: Editing, node: FlowNode, group: string}} props
 */
function NameField({ editing: { draft, onSelect }, node, group }) {
  const entered = useRef({ content: /** @type {Content} */ (draft), node });
  const path = "/name";
  /** @param {string} name @param {Mistake} [mistake] */
  const rename = (name, mistake) => {
    const { content, node: original } = entered.current;
    const others = content.mistakes.filter((one) => one.node !== original.name || one.path !== path);
    const mistakes = mistake ? [...others, { ...mistake, node: original.name }] : others;
    draft.edit(() => replaceNode({ spec: content.spec, mistakes }, original.name, { ...original, name }), group + path);
    onSelect({ nodes: [name] });
  };
  /** @param {string} name */
  const read = (name) => {
    if (!/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(name))
      throw new Error("A name has up to 63 lower-case letters, digits and dashes, and no dash at either end.");
    if (name !== node.name && draft.spec.nodes?.some((other) => other.name === name)) throw new Error("Another node has this name.");
    return name;
  };
  return h(
    "div",
    { onFocusIn: () => void (entered.current = { content: draft, node }) },
    h(Typed, {
      label: "name",
      path,
      schema: {},
      value: node.name,
      notation: { read, show: String },
      needed: true,
      typing: {
        mistakes: draft.mistakes.filter((one) => one.node === node.name),
        change: (_, edit) => rename(entered.current.node.name, edit([])[0]),
      },
      onChange: (name) => rename(String(name)),
    }),
  );
}

/** @param {Editing} editing @param {FlowNode} node */
export function nodeForm(editing, node) {
  const { draft, offers } = editing;
  const offer = offerFor(offers, node);
  const settings = offer?.settings ?? {};
  const group = `node ${draft.spec.nodes?.indexOf(node)}`;
  const typing = typingOf(draft, { node: node.name }, group);
  /** @param {"settings" | "expose"} key @param {Schema} schema */
  const fieldOf = (key, schema) =>
    schemaField({
      label: key,
      path: `/${key}`,
      schema,
      value: node[key],
      typing,
      strict: key === "expose",
      onChange: (value, path) => draft.edit((content) => replaceNode(content, node.name, { ...node, [key]: value }), group + path),
    });
  const hasSettings = settings.properties || settings.type !== "object" || node.settings !== undefined;
  const isExposed = node.expose !== undefined || typing.mistakes.some((one) => one.path.startsWith("/expose"));
  return h(
    Fragment,
    null,
    heading("Node", node.component, duplicateButton(editing), removeButton(editing)),
    h("p", null, offer?.description ?? `The module ${node.module ?? "standard"} does not offer this component.`),
    h(NameField, { editing, node, group }),
    hasSettings && fieldOf("settings", settings),
    (isExposed || node.component === "http_server" || node.module) &&
      h(Section, { title: "How it is reached", used: isExposed }, fieldOf("expose", exposeSchema)),
  );
}

/** @param {Editing} editing @param {string[]} names */
export const severalForm = (editing, names) =>
  h(
    Fragment,
    null,
    heading("Selection", count(names.length, "node"), duplicateButton(editing), removeButton(editing)),
    h("p", null, `${names.join(", ")}. A copy has the edges between them too.`),
  );

/** @param {Editing} editing @param {Edge} edge */
export function edgeForm(editing, edge) {
  const { draft, ports, onConnect } = editing;
  const id = edgeID(edge);
  const group = `edge ${id}`;
  const typing = typingOf(draft, { edge: id }, group);
  /** @param {string} end @param {boolean} source */
  const schemaAt = (end, source) =>
    ports[nodeOf(end)]?.find((port) => port.name === portOf(end) && Boolean(port.source) === source)?.schema ?? {};
  /** @param {string} label @param {string} end @param {boolean} source @param {(end: string) => void} choose */
  const endField = (label, end, source, choose) => {
    const all = Object.entries(ports).flatMap(([name, own = []]) =>
      own.filter((port) => Boolean(port.source) === source).map((port) => `${name}:${port.name}`),
    );
    /** @type {[string, string][]} */
    const options = [...new Set([end, ...all])].sort().map((one) => [one, one]);
    return field(label, select(label, end, options, choose));
  };
  /** @param {Partial<Edge>} change @param {string} path */
  const edit = (change, path) => draft.edit((content) => replaceEdge(content, id, { ...edge, ...change }), group + path);
  const takes = schemaAt(edge.to, false);
  const given = Object.keys(schemaAt(edge.from, true).properties ?? {});
  return h(
    Fragment,
    null,
    heading("Edge", `${edge.from} → ${edge.to}`, removeButton(editing)),
    h(
      "div",
      { class: "ends" },
      endField("From", edge.from, true, (from) => onConnect(from, edge.to, id)),
      endField("To", edge.to, false, (to) => onConnect(edge.from, to, id)),
    ),
    h("p", null, "Any field may hold an expression over the output:"),
    h(
      "div",
      { class: "chips code" },
      ["", ...given.map((name) => `.${name}`)].map((rest) => h("span", null, `{{$${rest}}}`)),
    ),
    schemaField({
      label: "configuration",
      path: "/configuration",
      schema: takes,
      value: edge.configuration,
      typing,
      expressions: true,
      onChange: (value, path) => edit({ configuration: value ?? (takes.properties && {}) }, path),
    }),
    h(
      Section,
      { title: "Retries", used: edge.retryPolicy !== undefined || typing.mistakes.some((one) => one.path.startsWith("/retryPolicy")) },
      schemaField({
        label: "retryPolicy",
        path: "/retryPolicy",
        schema: retrySchema,
        value: edge.retryPolicy,
        typing,
        strict: true,
        onChange: (retryPolicy, path) => edit({ retryPolicy }, path),
      }),
    ),
  );
}

/** @param {Editing} editing */
export function flowForm({ draft }) {
  const { nodes, edges, ...own } = draft.spec;
  return h(
    Fragment,
    null,
    h("p", null, "Choose a node or an edge to edit it."),
    schemaField({
      label: "flow",
      path: "/flow",
      schema: flowSchema,
      value: own,
      typing: typingOf(draft, {}, "flow"),
      strict: true,
      onChange: (value, path) =>
        draft.edit(({ mistakes }) => ({ mistakes, spec: { ...(isObject(value) ? value : {}), nodes, edges } }), `flow${path}`),
    }),
  );
}
