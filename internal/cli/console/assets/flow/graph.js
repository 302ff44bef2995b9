// @ts-check
// Draws a flow, and lets nodes be connected by dragging, by two clicks, or by Enter twice.
/** @import {Ports, Problem, RunSummary, Spec} from "../types.js" */
/** @import {Layout, PlacedEdge, PlacedNode, PlacedPort, Point} from "./layout.js" */
import { h } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { icon } from "../icons.js";
import { iconButton } from "../widgets.js";
import { anchor, curve, layOut } from "./layout.js";
import { sortOf, summaryOf } from "./looks.js";
import { nodeOf } from "./spec.js";
import { useViewport } from "./viewport.js";

/** @typedef {{nodes?: string[], edge?: string}} Selection */
/** @typedef {{end: string, source: boolean, instead?: string}} Link An edge that has one end so far. It may replace another. */

/** How long a message takes over one edge. It is also in flow.css. */
export const hopMillis = 450;

/** @param {...(string | false | undefined)} names */
const classes = (...names) => names.filter(Boolean).join(" ");

/** A message sets out once the one that reached its node has arrived. @param {Layout} layout @param {RunSummary} run */
function drawMessages(layout, run) {
  /** @type {Map<string, number>} */
  const depths = new Map();
  const messages = run.edges.map((id) => {
    const [source = "", target = ""] = id.split(" -> ").map(nodeOf);
    const depth = depths.get(source) ?? 0;
    const path = layout.edges.find((edge) => edge.id === id)?.path;
    depths.set(target, depths.get(target) ?? depth + 1);
    return (
      path &&
      h("circle", {
        class: classes("message", run.failures?.some((failure) => failure.edge === id) && "wrong"),
        r: 6,
        style: { offsetPath: `path("${path}")`, animationDelay: `${depth * hopMillis}ms` },
      })
    );
  });
  return h("g", { key: run.id }, messages);
}

/**
 * @param {object} props
 * @param {Spec} props.spec
 * @param {Ports} props.ports
 * @param {Problem[]} props.problems
 * @param {Record<string, string>} props.displayed The text of each display node.
 * @param {Selection} props.selection
 * @param {RunSummary} [props.run] A run whose way is marked.
 * @param {RunSummary[]} props.moving
 * @param {(selection: Selection) => void} props.onSelect
 * @param {(from: string, to: string, instead?: string) => void} props.onConnect
 * @param {() => void} props.onRemove
 */
export function Graph({ spec, ports, problems, displayed, selection, run, moving, onSelect, onConnect, onRemove }) {
  const shape = JSON.stringify([
    spec.nodes?.map(({ name }) => [name, ports[name]?.map((port) => port.name)]),
    spec.edges?.map((edge) => [edge.from, edge.to, summaryOf(edge)]),
  ]);
  const layout = useMemo(() => layOut(spec, ports), [shape]);
  const { frame, zoom, zoomBy, onWheel, fit } = useViewport(layout);
  const sheet = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [link, setLink] = useState(/** @type {Link | undefined} */ (undefined));
  const [pointer, setPointer] = useState(/** @type {Point | undefined} */ (undefined));
  const panned = useRef(false);
  useEffect(() => {
    const selected = sheet.current?.querySelector(".node.selected, .caption.selected");
    selected?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [selection]);

  const stopLinking = () => {
    setLink(undefined);
    setPointer(undefined);
  };
  /** @param {PlacedNode} node @param {PlacedPort} port */
  const drawPort = (node, port) => {
    const end = `${node.name}:${port.name}`;
    const completes = link !== undefined && link.source !== port.source;
    const begin = () => port.source && !completes && setLink({ end, source: true });
    const finish = () => {
      if (!link || !completes) return;
      onConnect(port.source ? end : link.end, port.source ? link.end : end, link.instead);
      stopLinking();
    };
    return h(
      "button",
      {
        type: "button",
        class: classes("port", port.source ? "output" : "input", port.name === "error" && "error", completes && "fits"),
        style: { left: `${port.left}px`, width: `${port.width}px` },
        "aria-label": `${port.source ? "Output" : "Input"} ${end}`,
        "aria-pressed": port.source ? link?.source === true && link.end === end : undefined,
        title: port.name,
        // Tab stops at outputs until one is chosen, and then at the ports that would complete the edge.
        tabIndex: (link ? completes : port.source) ? 0 : -1,
        onPointerDown: begin,
        onPointerUp: finish,
        // A click with no detail comes from the keyboard.
        onClick: (/** @type {MouseEvent} */ event) => event.detail === 0 && (completes ? finish() : begin()),
      },
      port.name,
    );
  };

  const visited = new Set(run?.edges.flatMap((id) => id.split(" -> ").map(nodeOf)));
  /** @param {string} name @param {MouseEvent} event */
  const selectNode = (name, event) => {
    const others = event.shiftKey || event.ctrlKey || event.metaKey ? (selection.nodes ?? []) : [];
    onSelect({ nodes: others.includes(name) ? others.filter((other) => other !== name) : [...others, name] });
  };
  /** @param {PlacedNode} node @param {number} index */
  const drawNode = (node, index) => {
    const { name } = node;
    const own = spec.nodes?.[index] ?? { component: "" };
    const isWrong = problems.some((one) => one.node === name && !one.edge) || run?.failures?.some((one) => one.node === name);
    const text = Object.hasOwn(displayed, name) ? displayed[name] : undefined;
    return h(
      "div",
      {
        key: name,
        class: classes("node", sortOf(own), selection.nodes?.includes(name) && "selected", visited.has(name) && "taken", isWrong && "wrong"),
        style: { left: `${node.x}px`, top: `${node.y}px`, width: `${node.width}px` },
      },
      h(
        "button",
        { type: "button", class: "body", "aria-label": `Node ${name}`, onClick: (/** @type {MouseEvent} */ event) => selectNode(name, event) },
        icon(sortOf(own)),
        h("span", null, h("strong", null, name), h("small", { title: text }, text ?? own.component)),
      ),
      node.ports.map((port) => drawPort(node, port)),
    );
  };

  /** @param {string} id */
  const marksOf = (id) => {
    const isWrong = [...problems, ...(run?.failures ?? [])].some((one) => one.edge === id);
    return classes(selection.edge === id && "selected", run?.edges.includes(id) && "taken", isWrong && "wrong");
  };
  /** @param {PlacedEdge} edge */
  const drawEdge = ({ id, path }) =>
    h(
      "g",
      { class: classes("edge", marksOf(id)) },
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
  /** An edge with no lines has an empty one, which is what is scrolled to. @param {PlacedEdge} edge */
  const drawSummary = ({ id, lines, label }) =>
    h(
      "div",
      { class: classes("caption", marksOf(id)), style: { left: `${label.x}px`, top: `${label.y}px` }, onClick: () => onSelect({ edge: id }) },
      lines.map((line) => h("div", null, line)),
    );
  /** Either end of the selected edge can be dragged to another port. @param {PlacedEdge} edge */
  const drawHandles = ({ id, from, to }) => {
    const [output = "", input = ""] = id.split(" -> ");
    /** @param {string} label @param {Point} at @param {Link} kept */
    const handle = (label, at, kept) =>
      h("button", {
        type: "button",
        class: "handle",
        "aria-label": label,
        title: label,
        style: { left: `${at.x}px`, top: `${at.y}px` },
        onPointerDown: () => setLink(kept),
        onClick: () => setLink(kept),
      });
    return [
      handle("Move its start", { x: from.x, y: from.y + 7 }, { end: input, source: false, instead: id }),
      handle("Move its end", { x: to.x, y: to.y - 7 }, { end: output, source: true, instead: id }),
    ];
  };

  /** @param {EventTarget | null} target */
  const isBackground = (target) => target === frame.current || target instanceof SVGSVGElement;
  /** @param {PointerEvent} event */
  const onPointerMove = (event) => {
    const box = sheet.current?.getBoundingClientRect();
    if (link && box) {
      setPointer({ x: (event.clientX - box.left) / zoom, y: (event.clientY - box.top) / zoom });
    } else if (event.buttons === 1 && (panned.current || isBackground(event.target))) {
      panned.current = true;
      frame.current?.scrollBy(-event.movementX, -event.movementY);
    }
  };
  /** @param {KeyboardEvent} event */
  const onKeyDown = ({ key }) => {
    if (key === "Escape" && link) stopLinking();
    else if (key === "Escape") onSelect({});
    else if (key === "Delete" || key === "Backspace") onRemove();
  };
  /** @param {MouseEvent} event */
  const onClick = ({ target }) => {
    if (panned.current || !isBackground(target)) return;
    stopLinking();
    // The click that ends the drag of an edge lands on the background too.
    if (!link) onSelect({});
  };
  const onPointerDown = () => void (panned.current = false);

  const start = link && anchor(layout.nodes, link.end, link.source);
  const hint = link
    ? `${link.source ? "From" : "To"} ${link.end}: choose an ${link.source ? "input" : "output"}, or press Escape.`
    : "To connect, choose an output and then an input.";
  return h(
    "div",
    { class: "graph" },
    h(
      "div",
      { ref: frame, class: "frame", tabIndex: -1, onPointerDown, onPointerMove, onKeyDown, onClick, onWheel },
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
            h(
              "g",
              null,
              moving.map((one) => drawMessages(layout, one)),
            ),
            start && pointer && h("path", { class: "loose", d: `M${start.x},${start.y}${curve(start, pointer)}` }),
          ),
          layout.edges.map(drawSummary),
          !link && layout.edges.filter((edge) => edge.id === selection.edge).map(drawHandles),
        ),
      ),
    ),
    h("small", { class: "hint", role: "status" }, hint),
    h(
      "div",
      { class: "zoom" },
      iconButton("minus", "Zoom out", () => zoomBy(1 / 1.25)),
      iconButton("plus", "Zoom in", () => zoomBy(1.25)),
      iconButton("fit", "Fit to view", fit),
    ),
  );
}
