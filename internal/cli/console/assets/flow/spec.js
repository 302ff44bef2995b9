// @ts-check
// Edits of a flow's spec. Each returns a new one, and adds nothing that a person would not write.
/** @import {Edge, FlowNode, Offer, Port, Spec} from "../types.js" */

/** Names an edge as traces and problems do. @param {Edge} edge */
export const edgeID = (edge) => `${edge.from} -> ${edge.to}`;

/** @param {string} end An edge's NODE:PORT. */
export const nodeOf = (end) => end.split(":", 1)[0] ?? "";

/** @param {string} end */
export const portOf = (end) => end.slice(nodeOf(end).length + 1);

/** @param {Offer[]} offers @param {FlowNode} node */
export const offerFor = (offers, node) =>
  offers.find((offer) => offer.name === node.component && offer.module === (node.module ?? "standard"));

/** @param {Spec} spec @param {Offer} offer */
export function addNode(spec, offer) {
  const nodes = spec.nodes ?? [],
    stem =
      offer.name
        .toLowerCase()
        .replace(/[^a-z0-9]+/g, "-")
        .slice(0, 58)
        .replace(/^-|-$/g, "") || "node";
  let name = stem;
  for (let n = 2; nodes.some((node) => node.name === name); n++) name = `${stem}-${n}`;
  return {
    name,
    spec: { ...spec, nodes: [...nodes, { name, component: offer.name, module: offer.module === "standard" ? undefined : offer.module }] },
  };
}

/** Replaces a node. Its edges follow a new name. @param {Spec} spec @param {string} name @param {FlowNode} next @returns {Spec} */
export function replaceNode(spec, name, next) {
  /** @param {string} end */
  const follow = (end) => (nodeOf(end) === name ? next.name + end.slice(name.length) : end);
  return {
    ...spec,
    nodes: spec.nodes?.map((node) => (node.name === name ? next : node)),
    edges: spec.edges?.map((edge) => ({ ...edge, from: follow(edge.from), to: follow(edge.to) })),
  };
}

/** @param {Spec} spec @param {string} name @returns {Spec} */
export const removeNode = (spec, name) => ({
  ...spec,
  nodes: spec.nodes?.filter((node) => node.name !== name),
  edges: spec.edges?.filter((edge) => nodeOf(edge.from) !== name && nodeOf(edge.to) !== name),
});

/** Starts an edge off by passing on what it can. @param {Spec} spec @param {string} from @param {string} to @param {Port | undefined} input @returns {Spec} */
export function addEdge(spec, from, to, input) {
  const edges = spec.edges ?? [],
    fields = input?.schema?.properties;
  if (edges.some((edge) => edge.from === from && edge.to === to)) return spec;
  return { ...spec, edges: [...edges, { from, to, configuration: !fields ? "{{$}}" : fields["context"] ? { context: "{{$}}" } : {} }] };
}

/** Replaces an edge, or with no next removes it. @param {Spec} spec @param {string} id @param {Edge} [next] @returns {Spec} */
export function replaceEdge(spec, id, next) {
  const edges = spec.edges ?? [],
    at = edges.findIndex((edge) => edgeID(edge) === id);
  return at < 0 ? spec : { ...spec, edges: edges.toSpliced(at, 1, ...(next ? [next] : [])) };
}
