// @ts-check
// Follows a log, as text.
/** @import {Failure, Row} from "../types.js" */
import { Fragment, h } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { call, objectPath, openStream } from "../api.js";
import { forPage } from "../format.js";
import { useLoad } from "../hooks.js";
import { blank, button, failed, select, unavailable } from "../widgets.js";

const reopenAfter = 2000;
const keptCharacters = 500_000,
  drawEvery = 100;

/** Colours, cursor moves and other controls, which mean something only to a terminal. */
const controls = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b[0-~]|[\x00-\x08\x0b-\x1f\x7f]/g;

/**
 * Follows one log. A stream that has ended is opened again for as long as the object may have pods, since one may be starting or
 * restarting. What was read stays until something new comes.
 * @param {Row} row @param {string} container
 */
function useLog(row, container) {
  const [text, setText] = useState("");
  const [end, setEnd] = useState(/** @type {{failure?: Failure} | undefined} */ (undefined));
  const [attempt, setAttempt] = useState(0);
  const reopen = () => setAttempt((before) => before + 1);
  const mayPrint = !["Asleep", "Stopped", "Completed"].includes(row.state) && end?.failure?.status !== 403;
  useEffect(() => {
    const timer = end && mayPrint ? setTimeout(reopen, reopenAfter) : 0;
    return () => clearTimeout(timer);
  }, [end, mayPrint]);
  useEffect(() => {
    setText("");
    setEnd(undefined);
  }, [container]);
  useEffect(() => {
    const decoder = new TextDecoder();
    let all = "";
    let timer = 0;
    const draw = () => {
      timer = 0;
      setText(all.slice(-keptCharacters).replace(controls, ""));
    };
    /** @param {Uint8Array} bytes */
    const append = (bytes) => {
      if (!all) setEnd(undefined);
      all += decoder.decode(bytes, { stream: true });
      if (all.length > 2 * keptCharacters) all = all.slice(-keptCharacters);
      timer ||= setTimeout(draw, drawEvery);
    };
    const stream = openStream(`${objectPath(row, "logs")}?${new URLSearchParams({ container })}`, append, (failure) => setEnd({ failure }));
    return () => {
      stream.close();
      clearTimeout(timer);
    };
  }, [attempt, container]);
  return { text, end, reopen, mayPrint };
}

/** @param {{row: Row}} props */
export function Logs({ row }) {
  const [container, setContainer] = useState("");
  const { text, end, reopen, mayPrint } = useLog(row, container);
  const { value: containers = [] } = useLoad(() => /** @type {Promise<string[]>} */ (call("GET", objectPath(row, "containers"))), [row.version]);
  const view = useRef(/** @type {HTMLPreElement | null} */ (null));
  const atBottom = useRef(true);
  useLayoutEffect(() => void (atBottom.current && view.current?.scrollTo(0, view.current.scrollHeight)), [text]);
  /** @param {Event} event */
  const onScroll = ({ currentTarget: pre }) =>
    pre instanceof Element && (atBottom.current = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8);

  /** @type {[string, string][]} */
  const options = [...new Set([...containers, container])].filter(Boolean).map((name) => [name, name]);
  const choice = (options.length > 1 || container) && select("Container", container, [["", "Whatever runs"], ...options], setContainer);
  const again = !mayPrint && button("Read again", reopen);
  if (!text && end?.failure?.status === 403) return unavailable(end.failure);
  if (!text && end) return blank("moon", "No logs", forPage(end.failure?.message ?? "It has printed nothing."), choice, again);
  const status = !end ? "Following. This wakes nothing, and keeps nothing awake." : mayPrint ? "Waiting for more." : "The log has ended.";
  return h(
    Fragment,
    null,
    failed(end?.failure),
    h("pre", { ref: view, class: "card text log", tabIndex: 0, "aria-label": "Log", onScroll }, text),
    h("div", { class: "bar" }, h("small", { role: "status" }, status), h("div", { class: "actions" }, choice, end && again)),
  );
}
