// @ts-check
// The dialogs for a flow that cannot simply be saved: someone else has changed it, or it needs another name.
/** @import {CheckedFlow, Draft, Ref, Spec} from "../types.js" */
import { h } from "preact";
import { useState } from "preact/hooks";
import { call, flowPath } from "../api.js";
import { nameField } from "../environment.js";
import { useAction, useLoad } from "../hooks.js";
import { linkTo, wayOnward } from "../route.js";
import { button, Dialog, failed, loading, onForm, submit } from "../widgets.js";

/** Returns the indexes, in each list, of the longest sequence of lines that both have. @param {string[]} left @param {string[]} right */
function commonLines(left, right) {
  // longest[i][j] is that length for what follows the first i and j lines.
  const longest = Array.from({ length: left.length + 1 }, () => new Uint16Array(right.length + 1));
  /** @param {number} i @param {number} j */
  const at = (i, j) => longest[i]?.[j] ?? 0;
  for (let i = left.length - 1; i >= 0; i--) {
    const row = longest[i] ?? [];
    for (let j = right.length - 1; j >= 0; j--) row[j] = left[i] === right[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
  }
  const common = { left: new Set(), right: new Set() };
  for (let i = 0, j = 0; i < left.length && j < right.length; ) {
    if (left[i] === right[j]) {
      common.left.add(i++);
      common.right.add(j++);
    } else if (at(i + 1, j) >= at(i, j + 1)) i++;
    else j++;
  }
  return common;
}

/** Shows two manifests, with the lines marked in which they differ. @param {string} theirs @param {string} mine */
function versions(theirs, mine) {
  const left = theirs.split("\n");
  const right = mine.split("\n");
  const common = commonLines(left, right);
  /** @param {string} title @param {string[]} lines @param {Set<number>} shared */
  const version = (title, lines, shared) =>
    h(
      "section",
      { "aria-label": title },
      h("h3", null, title),
      h(
        "pre",
        { class: "card text", tabIndex: 0 },
        lines.map((line, index) => (shared.has(index) ? `${line}\n` : h("mark", null, `${line}\n`))),
      ),
    );
  return h("div", { class: "versions" }, version("In the cluster", left, common.left), version("Yours", right, common.right));
}

/** @param {{target: Ref, mine: Spec, theirs: Draft, onTake: () => void, onReplace: (theirs: Draft) => void, onClose: () => void}} props */
export function Conflict({ target, mine, theirs: latest, onTake, onReplace, onClose }) {
  // Only the version that is shown may be replaced. One that comes meanwhile is another conflict.
  const [theirs] = useState(latest);
  /** @param {Spec} spec */
  const yamlOf = async (spec) => /** @type {CheckedFlow} */ (await call("POST", flowPath(target, "check"), { spec })).yaml;
  const { value, failure } = useLoad(() => Promise.all([yamlOf(theirs.spec), yamlOf(mine)]), []);
  return h(
    Dialog,
    { title: "Someone else has changed this flow", wide: true, onClose },
    value
      ? versions(value[0], value[1])
      : (failed(failure) ?? loading()),
    h(
      "div",
      { class: "actions" },
      button("Keep editing", onClose),
      button("Replace theirs with mine", () => onReplace(theirs), { class: "danger" }),
      button("Discard mine", onTake, { class: "primary" }),
    ),
  );
}

/** @param {{target: Ref, spec: Spec, onSaved: () => void, onClose: () => void}} props */
export function SaveAs({ target, spec, onSaved, onClose }) {
  const action = useAction();
  const save = onForm((text) =>
    action.run(async () => {
      const copy = { ...target, name: text("name") };
      const goTo = wayOnward();
      await call("PUT", flowPath(copy), { spec });
      onSaved();
      goTo(linkTo(copy));
    }),
  );
  return h(
    Dialog,
    { title: "Save as a new flow", onClose },
    h(
      "form",
      { onSubmit: save },
      nameField(63),
      failed(action.failure),
      h("div", { class: "actions" }, button("Cancel", onClose), submit("Create", action.busy)),
    ),
  );
}
