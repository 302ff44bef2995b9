// @ts-check
// Places a flow's nodes from top to bottom. A Flow holds no positions, so that it stays what a person would write.
/** @import {Ports, Spec} from "../types.js" */
import dagre from "@dagrejs/dagre";
import { edgeID, nodeOf, portOf } from "./spec.js";

/** @typedef {{x: number, y: number}} Point */
/** @typedef {{name: string, source: boolean, left: number, width: number}} PlacedPort Its left counts from its node's. */
/** @typedef {Point & {name: string, width: number, ports: PlacedPort[]}} PlacedNode */
/** @typedef {{nodes: PlacedNode[], edges: {id: string, path: string}[], width: number, height: number}} Layout */

// The heights are also in flow.css.
const nodeHeight = 60,
  portHeight = 18,
  letterWidth = 6.7,
  portGap = 6,
  margin = 36,
  rankGap = 54;

/** Returns a node's inputs or outputs, with those that only an edge names. @param {Spec} spec @param {Ports} ports @param {string} node @param {boolean} source */
function side(spec, ports, node, source) {
  const used = (spec.edges ?? [])
    .map((edge) => (source ? edge.from : edge.to))
    .filter((end) => nodeOf(end) === node)
    .map(portOf);
  const names = new Set([...(ports[node] ?? []).filter((port) => Boolean(port.source) === source).map((port) => port.name), ...used]);
  let width = 0;
  const placed = [...names]
    .sort((a, b) => Number(a === "error") - Number(b === "error"))
    .map((name) => {
      const port = { name, source, left: width, width: Math.min(name.length, 24) * letterWidth + 16 };
      width += port.width + portGap;
      return port;
    });
  return { placed, width: width - portGap };
}

/** Returns where an edge meets a port. @param {PlacedNode[]} nodes @param {string} end @param {boolean} source @returns {Point | undefined} */
export function anchor(nodes, end, source) {
  const node = nodes.find(({ name }) => name === nodeOf(end)),
    port = node?.ports.find((one) => one.name === portOf(end) && one.source === source);
  return (
    node && port && { x: node.x + port.left + port.width / 2, y: source ? node.y + nodeHeight + portHeight / 2 : node.y - portHeight / 2 }
  );
}

/** Returns a curve that leaves and arrives downwards. @param {Point} from @param {Point} to */
export const curve = (from, to) => `C${from.x},${(from.y + to.y) / 2} ${to.x},${(from.y + to.y) / 2} ${to.x},${to.y}`;

/** @param {Spec} spec @param {Ports} ports @returns {Layout} */
export function layOut(spec, ports) {
  const graph = new dagre.graphlib.Graph().setGraph({ ranksep: rankGap, nodesep: 36, marginx: margin, marginy: margin + portHeight });
  const nodes = (spec.nodes ?? []).map(({ name }) => {
    const sides = [side(spec, ports, name, false), side(spec, ports, name, true)],
      width = Math.max(168, ...sides.map((one) => one.width + 24));
    // The prefix keeps a node called "constructor" apart from the library's own objects.
    graph.setNode(`:${name}`, { width, height: nodeHeight });
    return {
      name,
      width,
      x: 0,
      y: 0,
      ports: sides.flatMap((one) => one.placed.map((port) => ({ ...port, left: port.left + (width - one.width) / 2 }))),
    };
  });
  /** @param {{from: string, to: string}} edge @returns {[string, string]} */
  const ends = (edge) => [`:${nodeOf(edge.from)}`, `:${nodeOf(edge.to)}`];
  for (const edge of spec.edges ?? []) {
    const [from, to] = ends(edge);
    // A response leads back to where its run began, and must not decide the order.
    if (from !== to && graph.hasNode(from) && graph.hasNode(to) && portOf(edge.to) !== "response") graph.setEdge(from, to, {});
  }
  if (nodes.length > 0) dagre.layout(graph);
  for (const node of nodes)
    Object.assign(node, { x: graph.node(`:${node.name}`).x - node.width / 2, y: graph.node(`:${node.name}`).y - nodeHeight / 2 });

  let width = Math.max(0, ...nodes.map((node) => node.x + node.width)),
    lanes = 0;
  const edges = (spec.edges ?? []).flatMap((edge) => {
    const from = anchor(nodes, edge.from, true),
      to = anchor(nodes, edge.to, false);
    if (!from || !to) return [];
    let path = `M${from.x},${from.y}`,
      at = from;
    if (to.y < from.y) {
      // An edge that leads back goes round the right of all that it passes.
      const passed = nodes.filter((node) => node.y >= to.y && node.y <= from.y);
      const lane = Math.max(...passed.map((node) => node.x + node.width)) + 20 + 10 * (lanes++ % 8);
      width = Math.max(width, lane);
      path += `v4q0,8 8,8H${lane - 8}q8,0 8,-8V${to.y - 10}q0,-8 -8,-8H${to.x + 8}q-8,0 -8,8V${to.y}`;
    } else {
      /** @type {Point[]} Every second one is a gap that was left for this edge in a row of nodes. */
      const points = graph.edge(...ends(edge))?.points ?? [];
      for (const gap of points.slice(1, -1).filter((_, i) => i % 2 === 1)) {
        path += `${curve(at, { x: gap.x, y: gap.y - nodeHeight / 2 })}v${nodeHeight}`;
        at = { x: gap.x, y: gap.y + nodeHeight / 2 };
      }
      path += curve(at, to);
    }
    return [{ id: edgeID(edge), path }];
  });
  return { nodes, edges, width: width + margin, height: Math.max(0, ...nodes.map((node) => node.y + nodeHeight)) + margin + portHeight };
}
