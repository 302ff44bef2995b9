// @ts-check
// The list of what is wrong with a flow.
/** @import {Problem, Spec, StoredFlow} from "../types.js" */
/** @import {Mistake} from "./draft.js" */
/** @import {Selection} from "./graph.js" */
import { h } from "preact";
import { count } from "../format.js";
import { button } from "../widgets.js";
import { edgeID } from "./spec.js";

/** Returns all of spec that a problem can depend on. @param {Spec} spec @param {Problem} problem */
function causeOf(spec, { node, edge }) {
  const part = edge ? spec.edges?.find((one) => edgeID(one) === edge) : spec.nodes?.find((one) => one.name === node);
  return JSON.stringify([part, spec["secrets"]]);
}

/** Only the cluster knows of Secrets and of other modules. What it has found stands until that part is edited. @param {StoredFlow} stored @param {Spec} spec */
export const clusterProblems = (stored, spec) =>
  (stored.clusterProblems ?? []).filter((problem) => causeOf(stored.spec, problem) === causeOf(spec, problem));

/** @param {{problems: Problem[], mistakes: Mistake[], onSelect: (selection: Selection) => void, onDrop: (mistake: Mistake) => void}} props */
export function Problems({ problems, mistakes, onSelect, onDrop }) {
  if (problems.length + mistakes.length === 0) return null;
  /** @param {Problem} problem */
  const entry = ({ node, edge, message }) =>
    h(
      "button",
      { type: "button", class: "quiet", onClick: () => onSelect(edge ? { edge } : { nodes: node ? [node] : [] }) },
      h("code", null, edge ?? node ?? "flow"),
      message,
    );
  return h(
    "section",
    { class: "problems", "aria-live": "polite" },
    h("h2", null, count(problems.length + mistakes.length, "problem")),
    mistakes.map((mistake) =>
      h(
        "div",
        { class: "typed" },
        entry({ ...mistake, message: `${mistake.path.slice(1).replaceAll("/", ".")}: ${mistake.message}` }),
        button("Take back", () => onDrop(mistake), { class: "quiet", title: `Drop what you typed: ${mistake.text}` }),
      ),
    ),
    problems.map(entry),
  );
}
