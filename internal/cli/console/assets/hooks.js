// @ts-check
// Loading, acting and keeping time.
/** @import {Failure} from "./types.js" */
import { useEffect, useRef, useState } from "preact/hooks";
import { failureOf } from "./api.js";

/**
 * Loads a value, and again when inputs change. The old one stays until then, and through a failure.
 * Loads never overlap, so however fast inputs change, a slow server is asked one thing at a time.
 * @template Value @param {() => Promise<Value>} load @param {unknown[]} inputs
 */
export function useLoad(load, inputs) {
  const [state, setState] = useState(/** @type {{value?: Value, failure?: Failure}} */ ({}));
  const queue = useRef(Promise.resolve());
  useEffect(() => {
    let wanted = true;
    queue.current = queue.current.then(async () => {
      if (wanted)
        await load().then(
          (value) => setState({ value }),
          (thrown) => setState(({ value }) => ({ value, failure: failureOf(thrown) })),
        );
    });
    return () => void (wanted = false);
  }, inputs);
  return state;
}

/** Tracks what a button sets off. A second press while it is busy does nothing. */
export function useAction() {
  const [state, setState] = useState(/** @type {{busy?: boolean, failure?: Failure}} */ ({}));
  // Two presses can come before the page is drawn again.
  const isRunning = useRef(false);
  /** @param {() => Promise<unknown>} act */
  const run = (act) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ busy: true });
    act()
      .then(
        () => setState({}),
        (thrown) => setState({ failure: failureOf(thrown) }),
      )
      .finally(() => (isRunning.current = false));
  };
  return { ...state, run, clear: () => setState({}) };
}

/** Is useState for an object that outlasts a reload of this tab. @template {object} Value @param {string} key @param {Value} initial @returns {[Value, (value: Value) => void]} */
export function useKept(key, initial) {
  const [value, setValue] = useState(() => /** @type {Value} */ ({ ...initial, ...JSON.parse(sessionStorage.getItem(key) ?? "{}") }));
  /** @param {Value} next */
  const keep = (next) => {
    sessionStorage.setItem(key, JSON.stringify(next));
    setValue(next);
  };
  return [value, keep];
}

/** Returns the time, and draws again each second while the tab can be seen. Only then does tick change. */
export function useClock() {
  const [tick, setTick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || setTick((before) => before + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return { now: Date.now(), tick };
}

/** Says whether an event is meant for a field or a dialog. @param {Event} event */
export const isTyping = ({ target }) => target instanceof Element && target.closest("input, textarea, select, dialog") !== null;

/** Calls a key's action, unless the user is typing or has a dialog open. @param {Record<string, () => void>} actions */
export function useKeys(actions) {
  useEffect(() => {
    /** @param {KeyboardEvent} event */
    const press = (event) => {
      if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
      event.preventDefault();
      actions[event.key]?.();
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  });
}
