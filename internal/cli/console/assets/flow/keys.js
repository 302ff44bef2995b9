// @ts-check
// The editor's keys and the clipboard. Nodes are copied as JSON, so they can be pasted into another flow, or into a manifest.
/** @import {Json, Spec} from "../types.js" */
import { useLayoutEffect } from "preact/hooks";
import { isTyping } from "../hooks.js";
import { isObject, parse, pretty } from "../json.js";

/** @param {Json | undefined} list @param {string[]} texts */
const allHave = (list, ...texts) =>
  Array.isArray(list) && list.every((item) => isObject(item) && texts.every((key) => typeof item[key] === "string"));

/** Reads copied nodes, or a whole Flow. It returns nothing for any other text. @param {string} text @returns {Spec | undefined} */
function readNodes(text) {
  try {
    const whole = parse(text);
    const spec = isObject(whole) ? (whole["spec"] ?? whole) : undefined;
    const fits = isObject(spec) && allHave(spec["nodes"], "name", "component") && allHave(spec["edges"] ?? [], "from", "to");
    return fits ? /** @type {Spec} */ (spec) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Inside a field, the keys other than Ctrl-S do what they always do there.
 * @param {{selected: () => Spec, paste: (nodes?: Spec) => void, remove: () => void, selectAll: () => void, undo: () => void,
 *   redo: () => void, save: () => void}} actions
 */
export function useEditorKeys(actions) {
  useLayoutEffect(() => {
    /** @param {KeyboardEvent} event */
    const press = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      const key = event.key.toLowerCase();
      const act = new Map([
        ["a", actions.selectAll],
        ["s", actions.save],
        ["y", actions.redo],
        ["z", event.shiftKey ? actions.redo : actions.undo],
      ]).get(key);
      if (!act || (isTyping(event) && key !== "s")) return;
      event.preventDefault();
      act();
    };
    /** @param {ClipboardEvent} event */
    const copy = (event) => {
      const part = actions.selected();
      if (isTyping(event) || getSelection()?.toString() || !part.nodes?.length) return;
      event.preventDefault();
      event.clipboardData?.setData("text/plain", pretty(part));
      if (event.type === "cut") actions.remove();
    };
    /** @param {ClipboardEvent} event */
    const paste = (event) => isTyping(event) || actions.paste(readNodes(event.clipboardData?.getData("text/plain") ?? ""));

    const listening = new AbortController();
    const options = { signal: listening.signal };
    document.addEventListener("keydown", press, options);
    document.addEventListener("copy", copy, options);
    document.addEventListener("cut", copy, options);
    document.addEventListener("paste", paste, options);
    return () => listening.abort();
  });
}
