// @ts-check
// Places a flow's nodes from top to bottom. A Flow holds no positions, so that it stays what a person would write.
/** @import {Edge, Ports, Spec} from "../types.js" */
import dagre from "@dagrejs/dagre";
import { summaryOf } from "./looks.js";
import { edgeID, nodeOf, portOf } from "./spec.js";

/** @typedef {{x: number, y: number}} Point */
/** @typedef {{name: string, source: boolean, left: number, width: number}} PlacedPort Its left counts from its node's. */
/** @typedef {Point & {name: string, width: number, ports: PlacedPort[]}} PlacedNode */
/** @typedef {{id: string, path: string, from: Point, to: Point, lines: string[], label: Point}} PlacedEdge label is the middle of its lines. */
/** @typedef {{nodes: PlacedNode[], edges: PlacedEdge[], width: number, height: number}} Layout */

// The heights are also in flow.css.
const nodeHeight = 60;
const portHeight = 18;
const lineHeight = 14;
const letterWidth = 6.7;
const portGap = 6;
const margin = 36;
const rankGap = 54;
/** How far apart the edges run that lead back. */
const laneGap = 9;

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

/** @param {Spec} spec @param {Ports} ports @param {string} name @returns {PlacedNode} */
function sizeNode(spec, ports, name) {
  const sides = [side(spec, ports, name, false), side(spec, ports, name, true)];
  const width = Math.max(168, ...sides.map((one) => one.width + 24));
  const placed = sides.flatMap((one) => one.placed.map((port) => ({ ...port, left: port.left + (width - one.width) / 2 })));
  return { name, width, x: 0, y: 0, ports: placed };
}

/** The prefix keeps a node called "constructor" apart from the library's own objects. @param {string} node */
const keyOf = (node) => `:${node}`;

/**
 * Returns the edge as the library knows it. A response leads back to where its run began, and must not decide the order. It
 * ends at a point of its own instead, which only makes room for its summary.
 * @param {Edge} edge
 */
function linkOf(edge) {
  const leadsBack = portOf(edge.to) === "response" || nodeOf(edge.from) === nodeOf(edge.to);
  return { v: keyOf(nodeOf(edge.from)), w: leadsBack ? edgeID(edge) : keyOf(nodeOf(edge.to)), name: edgeID(edge), leadsBack };
}

/** Returns a path that runs straight down through each stop. @param {Point} from @param {(Point & {height: number})[]} stops */
function through(from, stops) {
  let path = `M${from.x},${from.y}`;
  let at = from;
  for (const { x, y, height } of stops) {
    path += `${curve(at, { x, y: y - height / 2 })}v${height}`;
    at = { x, y: y + height / 2 };
  }
  return { path, at };
}

/** @param {Spec} spec @param {Ports} ports @returns {Layout} */
export function layOut(spec, ports) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ ranksep: rankGap, nodesep: 36, edgesep: 14, marginx: margin, marginy: margin + portHeight });
  const nodes = (spec.nodes ?? []).map(({ name }) => sizeNode(spec, ports, name));
  for (const { name, width } of nodes) graph.setNode(keyOf(name), { width, height: nodeHeight });
  const drawn = (spec.edges ?? []).filter((edge) => graph.hasNode(keyOf(nodeOf(edge.from))) && graph.hasNode(keyOf(nodeOf(edge.to))));
  for (const edge of drawn) {
    const link = linkOf(edge);
    const lines = summaryOf(edge);
    if (link.leadsBack) graph.setNode(link.w, { width: 1, height: 1 });
    const width = Math.max(1, ...lines.map((line) => line.length * letterWidth + 12));
    graph.setEdge(link.v, link.w, { width, height: Math.max(1, lines.length * lineHeight), labelpos: "c" }, link.name);
  }
  if (nodes.length > 0) dagre.layout(graph);
  for (const node of nodes) {
    const middle = graph.node(keyOf(node.name));
    node.x = middle.x - node.width / 2;
    node.y = middle.y - nodeHeight / 2;
  }

  const right = (graph.graph().width ?? 0) - margin;
  let lanes = 0;
  const edges = drawn.flatMap((edge) => {
    const from = anchor(nodes, edge.from, true);
    const to = anchor(nodes, edge.to, false);
    if (!from || !to) return [];
    const link = linkOf(edge);
    /** @type {Point & {height: number, points: Point[]}} */
    const { x, y, height, points } = graph.edge(link);
    const label = { x, y, height };
    const placed = { id: link.name, from, to, label, lines: summaryOf(edge) };
    if (to.y > from.y) {
      // Every second point is a gap that was left for this edge in a row of nodes.
      const gaps = link.leadsBack ? [] : points.slice(1, -1).filter((_, index) => index % 2 === 1);
      const stops = [label, ...gaps.map((gap) => ({ ...gap, height: nodeHeight }))].sort((a, b) => a.y - b.y);
      const { path, at } = through(from, stops);
      return [{ ...placed, path: path + curve(at, to) }];
    }
    // An edge that leads back goes round the right of everything, in a lane of its own all the way.
    const lane = right + 20 + laneGap * lanes;
    const shift = 4 * (lanes++ % 5);
    const { path } = through(from, link.leadsBack ? [label] : []);
    const around = `v${2 + shift}q0,8 8,8H${lane - 8}q8,0 8,-8V${to.y - 8 - shift}q0,-8 -8,-8H${to.x + 8}q-8,0 -8,8V${to.y}`;
    return [{ ...placed, path: path + around, label: link.leadsBack ? label : { x: lane, y: (from.y + to.y) / 2 } }];
  });
  return { nodes, edges, width: right + 20 + laneGap * lanes + margin, height: graph.graph().height ?? 0 };
}
