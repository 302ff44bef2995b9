// @ts-check
// Draws a flow, and lets nodes be connected by dragging, by two clicks, or by Enter twice.
/** @import {Ports, Problem, RunSummary, Spec} from "../types.js" */
/** @import {PlacedNode, PlacedPort, Point} from "./layout.js" */
import { h } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { iconButton } from "../widgets.js";
import { anchor, curve, layOut } from "./layout.js";
import { nodeOf } from "./spec.js";

/** @typedef {{node?: string, edge?: string}} Selection */

/** How long a message takes over one edge. It is also in flow.css. */
export const hopMillis = 450;

/**
 * @param {{spec: Spec, ports: Ports, problems: Problem[], selection: Selection, run?: RunSummary, moving: RunSummary[],
 *   onSelect: (selection: Selection) => void, onConnect: (from: string, to: string) => void, onRemove: () => void}} props
 */
export function Graph({ spec, ports, problems, selection, run, moving, onSelect, onConnect, onRemove }) {
  const shape = JSON.stringify([
    spec.nodes?.map(({ name }) => [name, ports[name]?.map((port) => port.name)]),
    spec.edges?.map((edge) => [edge.from, edge.to]),
  ]);
  const layout = useMemo(() => layOut(spec, ports), [shape]);
  const frame = useRef(/** @type {HTMLDivElement | null} */ (null)),
    sheet = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [fitted, setFitted] = useState(1),
    [chosenZoom, setZoom] = useState(0),
    zoom = chosenZoom || fitted;
  const [from, setFrom] = useState(""),
    [pointer, setPointer] = useState(/** @type {Point | undefined} */ (undefined));
  useLayoutEffect(() => {
    const { clientWidth = 0, clientHeight = 0 } = frame.current ?? {};
    setFitted(Math.max(0.85, Math.min(1, clientWidth / layout.width, clientHeight / layout.height)));
  }, [layout]);

  const stop = () => (setFrom(""), setPointer(undefined));
  /** @param {PlacedNode} node @param {PlacedPort} port */
  const drawPort = (node, port) => {
    const end = `${node.name}:${port.name}`,
      begin = () => setFrom(end),
      finish = () => from && (onConnect(from, end), stop());
    return h(
      "button",
      {
        type: "button",
        class: `port ${port.source ? "output" : "input"} ${port.name === "error" ? "error" : ""}`,
        style: { left: `${port.left}px`, width: `${port.width}px` },
        "aria-label": `${port.source ? "Output" : "Input"} ${end}`,
        title: port.name,
        // Tab stops at outputs until one is chosen, and then at inputs.
        tabIndex: port.source === !from ? 0 : -1,
        ...(port.source
          ? { "aria-pressed": from === end, onPointerDown: begin, onClick: begin }
          : { onPointerUp: finish, onClick: finish }),
      },
      port.name,
    );
  };
  const visited = new Set(run?.edges.flatMap((id) => id.split(" -> ").map(nodeOf)));
  /** @param {Problem[] | undefined} list @param {Selection} part */
  const names = (list, part) =>
    list?.some((one) => (part.edge ? one.edge === part.edge : one.node === part.node && (list !== problems || !one.edge)));
  /** @param {Selection} part @param {boolean | undefined} taken */
  const marks = (part, taken) =>
    [
      (part.node ?? part.edge) === (selection.node ?? selection.edge) && "selected",
      taken && "taken",
      (names(problems, part) || names(run?.failures, part)) && "wrong",
    ]
      .filter(Boolean)
      .join(" ");

  /** @param {PlacedNode} node @param {number} i */
  const drawNode = (node, i) =>
    h(
      "div",
      {
        key: node.name,
        class: `node ${marks({ node: node.name }, visited.has(node.name))}`,
        style: { left: `${node.x}px`, top: `${node.y}px`, width: `${node.width}px` },
      },
      h(
        "button",
        { type: "button", class: "body", "aria-label": `Node ${node.name}`, onClick: () => onSelect({ node: node.name }) },
        h("strong", null, node.name),
        h("small", null, spec.nodes?.[i]?.component),
      ),
      node.ports.map((port) => drawPort(node, port)),
    );
  /** @param {{id: string, path: string}} edge */
  const drawEdge = ({ id, path }) =>
    h(
      "g",
      { class: `edge ${marks({ edge: id }, run?.edges.includes(id))}` },
      h("path", { d: path }),
      h("path", {
        d: path,
        class: "grip",
        tabindex: 0,
        role: "button",
        "aria-label": `Edge ${id}`,
        onClick: () => onSelect({ edge: id }),
        onKeyDown: (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && onSelect({ edge: id }),
      }),
    );
  /** A message sets out once the one that reached its node has arrived. @param {RunSummary} of */
  const drawMessages = (of) => {
    /** @type {Map<string, number>} */
    const depths = new Map();
    return h(
      "g",
      { key: of.id },
      of.edges.map((id) => {
        const [source = "", target = ""] = id.split(" -> ").map(nodeOf),
          depth = depths.get(source) ?? 0,
          path = layout.edges.find((edge) => edge.id === id)?.path;
        depths.set(target, depths.get(target) ?? depth + 1);
        return (
          path &&
          h("circle", {
            class: `message ${names(of.failures, { edge: id }) ? "wrong" : ""}`,
            r: 6,
            style: { offsetPath: `path("${path}")`, animationDelay: `${depth * hopMillis}ms` },
          })
        );
      }),
    );
  };

  /** @param {PointerEvent} event */
  const follow = (event) => {
    const box = sheet.current?.getBoundingClientRect();
    if (from && box) setPointer({ x: (event.clientX - box.left) / zoom, y: (event.clientY - box.top) / zoom });
  };
  /** @param {KeyboardEvent} event */
  const press = ({ key }) => (key === "Escape" ? (from ? stop() : onSelect({})) : (key === "Delete" || key === "Backspace") && onRemove());
  /** @param {MouseEvent} event */
  const clickAside = ({ target }) => (target === frame.current || target instanceof SVGSVGElement) && (stop(), onSelect({}));
  const start = anchor(layout.nodes, from, true);
  return h(
    "div",
    { class: `graph ${from ? "linking" : ""}` },
    h(
      "div",
      { ref: frame, class: "frame", tabIndex: -1, onPointerMove: follow, onKeyDown: press, onClick: clickAside },
      h(
        "div",
        { class: "room", style: { width: `${layout.width * zoom}px`, height: `${layout.height * zoom}px` } },
        h(
          "div",
          { ref: sheet, class: "sheet", style: { transform: `scale(${zoom})` } },
          layout.nodes.map(drawNode),
          h(
            "svg",
            { width: layout.width, height: layout.height },
            layout.edges.map(drawEdge),
            h("g", null, moving.map(drawMessages)),
            start && pointer && h("path", { class: "loose", d: `M${start.x},${start.y}${curve(start, pointer)}` }),
          ),
        ),
      ),
    ),
    h(
      "small",
      { class: "hint", role: "status" },
      from ? `From ${from}: choose an input, or press Escape.` : "To connect, choose an output and then an input.",
    ),
    h(
      "div",
      { class: "zoom" },
      iconButton("minus", "Zoom out", () => setZoom(Math.max(0.2, zoom / 1.25))),
      iconButton("plus", "Zoom in", () => setZoom(Math.min(2, zoom * 1.25))),
    ),
  );
}
