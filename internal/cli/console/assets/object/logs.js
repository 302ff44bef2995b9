// @ts-check
// Follows a log, as text.
/** @import {Failure, Row} from "../types.js" */
import { Fragment, h } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { openStream, objectPath } from "../api.js";
import { blank, button, failed, unavailable } from "../widgets.js";

const keptCharacters = 500_000,
  drawEvery = 100;

/** Colours, cursor moves and other controls, which mean something only to a terminal. */
const controls = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b[0-~]|[\x00-\x08\x0b-\x1f\x7f]/g;

/** @param {{row: Row}} props */
export function Logs({ row }) {
  const [text, setText] = useState(""),
    [end, setEnd] = useState(/** @type {{failure?: Failure} | undefined} */ (undefined)),
    [attempt, setAttempt] = useState(0);
  const view = useRef(/** @type {HTMLPreElement | null} */ (null)),
    atBottom = useRef(true),
    running = row.state === "Running" || row.state === "Dozing";
  // A stream that has ended is opened again once there are new pods to read. Until then its last lines stay.
  useEffect(() => void (running && end && setAttempt(attempt + 1)), [running]);
  useEffect(() => {
    const decoder = new TextDecoder();
    let all = "",
      timer = 0;
    setEnd(undefined);
    const stream = openStream(
      objectPath(row, "logs"),
      (bytes) => {
        all += decoder.decode(bytes, { stream: true });
        if (all.length > 2 * keptCharacters) all = all.slice(-keptCharacters);
        timer ||= setTimeout(() => ((timer = 0), setText(all.slice(-keptCharacters).replace(controls, ""))), drawEvery);
      },
      (failure) => setEnd({ failure }),
    );
    return () => (stream.close(), clearTimeout(timer));
  }, [attempt]);
  useLayoutEffect(() => void (atBottom.current && view.current?.scrollTo(0, view.current.scrollHeight)), [text]);

  const again = button("Read again", () => setAttempt(attempt + 1));
  if (!text && end?.failure?.status === 403) return unavailable(end.failure);
  if (!text && end) return blank("moon", "No logs", end.failure?.message ?? "It has printed nothing.", again);
  /** @param {Event} event */
  const onScroll = ({ currentTarget: pre }) =>
    pre instanceof Element && (atBottom.current = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8);
  return h(
    Fragment,
    null,
    failed(end?.failure),
    h("pre", { ref: view, class: "card text log", tabIndex: 0, "aria-label": "Log", onScroll }, text),
    h(
      "div",
      { class: "bar" },
      h("small", { role: "status" }, end ? "The log has ended." : "Following. This wakes nothing, and keeps nothing awake."),
      end && again,
    ),
  );
}
