// @ts-check
// Edits of a flow. Each returns new content, and adds nothing that a person would not write.
/** @import {Edge, FlowNode, Offer, Port, Spec} from "../types.js" */
/** @import {Content} from "./draft.js" */

const longestName = 63;

/** Names an edge as traces and problems do. @param {Edge} edge */
export const edgeID = (edge) => `${edge.from} -> ${edge.to}`;

/** @param {string} end An edge's NODE:PORT. */
export const nodeOf = (end) => end.split(":", 1)[0] ?? "";

/** @param {string} end */
export const portOf = (end) => end.slice(nodeOf(end).length + 1);

/** @param {Offer[]} offers @param {FlowNode} node */
export const offerFor = (offers, node) =>
  offers.find((offer) => offer.name === node.component && offer.module === (node.module ?? "standard"));

/** Returns every name that a node has or an edge leads to. A new node must take neither. @param {Spec} spec */
const namesIn = ({ nodes = [], edges = [] }) =>
  new Set([...nodes.map((node) => node.name), ...edges.flatMap((edge) => [nodeOf(edge.from), nodeOf(edge.to)])]);

/** @param {string} wanted @param {Set<string>} taken */
function freeName(wanted, taken) {
  const stem = wanted.replace(/-\d+$/, "").slice(0, longestName - 5);
  let name = wanted;
  for (let number = 2; taken.has(name); number++) name = `${stem}-${number}`;
  return name;
}

/** Returns a node of offer's component, with a name that is free in spec. @param {Spec} spec @param {Offer} offer @returns {FlowNode} */
export function newNode(spec, offer) {
  const words = offer.name.toLowerCase().replace(/[^a-z0-9]+/g, "-");
  const name = freeName(words.slice(0, longestName).replace(/^-|-$/g, "") || "node", namesIn(spec));
  return { name, component: offer.name, module: offer.module === "standard" ? undefined : offer.module };
}

/** @param {Content} content @param {Spec} more @returns {Content} */
export function add(content, more) {
  const spec = { ...content.spec };
  if (more.nodes?.length) spec.nodes = [...(spec.nodes ?? []), ...more.nodes];
  if (more.edges?.length) spec.edges = [...(spec.edges ?? []), ...more.edges];
  return { ...content, spec };
}

/** @param {Edge} edge @param {Map<string, string>} names @returns {Edge} */
function withNames(edge, names) {
  /** @param {string} end */
  const follow = (end) => (names.get(nodeOf(end)) ?? nodeOf(end)) + end.slice(nodeOf(end).length);
  return { ...edge, from: follow(edge.from), to: follow(edge.to) };
}

/** Returns the named nodes, with the edges between them. @param {Spec} spec @param {string[]} names @returns {Spec} */
export const extract = (spec, names) => ({
  nodes: spec.nodes?.filter((node) => names.includes(node.name)),
  edges: spec.edges?.filter((edge) => names.includes(nodeOf(edge.from)) && names.includes(nodeOf(edge.to))),
});

/** Returns a copy of part whose nodes have names that are free in spec. @param {Spec} spec @param {Spec} part @returns {Spec} */
export function copyFor(spec, part) {
  const taken = namesIn(spec);
  /** @type {Map<string, string>} */
  const names = new Map();
  const nodes = part.nodes?.map((node) => {
    const name = freeName(node.name, taken);
    taken.add(name);
    names.set(node.name, name);
    return { ...node, name };
  });
  return { nodes, edges: extract(part, [...names.keys()]).edges?.map((edge) => withNames(edge, names)) };
}

/** Replaces a node. Its edges, and what was typed for it and for them, follow a new name. @param {Content} content @param {string} name @param {FlowNode} next @returns {Content} */
export function replaceNode({ spec, mistakes }, name, next) {
  const names = new Map([[name, next.name]]);
  const ids = new Map(spec.edges?.map((edge) => [edgeID(edge), edgeID(withNames(edge, names))]));
  return {
    spec: {
      ...spec,
      nodes: spec.nodes?.map((node) => (node.name === name ? next : node)),
      edges: spec.edges?.map((edge) => withNames(edge, names)),
    },
    mistakes: mistakes.map((one) => ({ ...one, node: one.node === name ? next.name : one.node, edge: one.edge && ids.get(one.edge) })),
  };
}

/** @param {Content} content @param {string[]} names @returns {Content} */
export function removeNodes({ spec, mistakes }, names) {
  const edges = spec.edges?.filter((edge) => !names.includes(nodeOf(edge.from)) && !names.includes(nodeOf(edge.to)));
  return {
    spec: { ...spec, nodes: spec.nodes?.filter((node) => !names.includes(node.name)), edges },
    mistakes: mistakes.filter((one) => (one.edge ? edges?.some((edge) => edgeID(edge) === one.edge) : !names.includes(one.node ?? ""))),
  };
}

/** Starts an edge off by passing on what it can. @param {string} from @param {string} to @param {Port | undefined} input @returns {Edge} */
export function newEdge(from, to, input) {
  const fields = input?.schema?.properties;
  if (!fields) return { from, to, configuration: "{{$}}" };
  return { from, to, configuration: fields["context"] ? { context: "{{$}}" } : {} };
}

/** Replaces an edge, or with no next removes it. @param {Content} content @param {string} id @param {Edge} [next] @returns {Content} */
export function replaceEdge(content, id, next) {
  const edges = content.spec.edges ?? [];
  const at = edges.findIndex((edge) => edgeID(edge) === id);
  if (at < 0) return content;
  return {
    spec: { ...content.spec, edges: next ? edges.with(at, next) : edges.toSpliced(at, 1) },
    mistakes: content.mistakes.flatMap((one) => (one.edge !== id ? [one] : next ? [{ ...one, edge: edgeID(next) }] : [])),
  };
}
