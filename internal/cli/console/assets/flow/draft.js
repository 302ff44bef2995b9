// @ts-check
// What has been edited and not yet saved, with its history. It outlasts a visit to another page.
/** @import {Draft, Ref, Spec} from "../types.js" */
import { useState } from "preact/hooks";

/**
 * Text that was typed into a field, and does not read as a value yet. It is part of the draft, so it is never dropped, and
 * the flow cannot be saved while it is there.
 * @typedef {{node?: string, edge?: string, path: string, text: string, message: string}} Mistake
 */
/** @typedef {{spec: Spec, mistakes: Mistake[]}} Content */
/**
 * base is the stored flow that the edits apply to. group names the field of the latest edit, so that its keystrokes are
 * undone together.
 * @typedef {{base: Draft, past: Content[], now: Content, future: Content[], group?: string}} History
 */

const undoSteps = 200;

/** @type {Map<string, History>} */
const histories = new Map();

/** @param {Ref} target */
const keyOf = (target) => `${target.namespace}/${target.name}`;

/** @param {History} history */
const isEdited = ({ base, now }) => now.mistakes.length > 0 || JSON.stringify(now.spec) !== JSON.stringify(base.spec);

/** @param {Draft} a @param {Draft} b */
const isSameVersion = (a, b) => a.uid === b.uid && a.generation === b.generation;

/** @param {Draft} stored @returns {History} */
const startFrom = ({ uid, generation, spec }) => ({ base: { uid, generation, spec }, past: [], now: { spec, mistakes: [] }, future: [] });

addEventListener("beforeunload", (event) => [...histories.values()].some(isEdited) && event.preventDefault());

/** @param {Ref} target */
export function hasUnsavedEdits(target) {
  const history = histories.get(keyOf(target));
  return history !== undefined && isEdited(history);
}

/** @param {Ref} target @param {Draft} stored The flow as it is in the cluster now. */
export function useDraft(target, stored) {
  const [, redraw] = useState({});
  const key = keyOf(target);
  // With no edits, it follows the cluster. An undo must not then take back somebody else's change.
  const current = () => {
    const kept = histories.get(key);
    return kept && (isEdited(kept) || isSameVersion(kept.base, stored)) ? kept : startFrom(stored);
  };
  /** @param {History} next */
  const store = (next) => {
    histories.set(key, next);
    redraw({});
  };
  const history = current();
  return {
    ...history.now,
    base: history.base,
    edited: isEdited(history),
    overtaken: !isSameVersion(history.base, stored),
    canUndo: history.past.length > 0,
    canRedo: history.future.length > 0,

    /** @param {(content: Content) => Content} change @param {string} [group] */
    edit(change, group) {
      const { base, past, now, group: lastGroup } = current();
      const continues = group !== undefined && group === lastGroup;
      store({ base, past: continues ? past : [...past, now].slice(-undoSteps), now: change(now), future: [], group });
    },
    undo() {
      const { base, past, now, future } = current();
      const previous = past.at(-1);
      if (previous) store({ base, past: past.slice(0, -1), now: previous, future: [now, ...future] });
    },
    redo() {
      const { base, past, now, future } = current();
      const [next, ...rest] = future;
      if (next) store({ base, past: [...past, now], now: next, future: rest });
    },
    /** It can be undone, and the edits then apply to the version that they began on. */
    discard() {
      const { base, past, now } = current();
      const fresh = startFrom(stored);
      store(isSameVersion(base, stored) ? { ...fresh, past: [...past, now] } : fresh);
    },
    /** Notes that sent is now stored as written. What was typed meanwhile stays an edit. @param {Spec} sent @param {Draft} written */
    saved(sent, written) {
      const { now, ...rest } = current();
      store({ ...rest, base: written, group: undefined, now: now.spec === sent ? { ...now, spec: written.spec } : now });
    },
    forget: () => void histories.delete(key),
  };
}
