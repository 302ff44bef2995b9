// @ts-check
// A terminal on a machine's serial line.
/** @import {Failure, Row} from "../types.js" */
import { Fragment, h } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { failureOf, openStream, objectPath } from "../api.js";
import { blank, button, failed } from "../widgets.js";

const leaveKey = "\x1d";

/** The terminal makes style elements as it opens, and has no option to give them the nonce that the page's policy wants. @param {() => void} open */
function withNonce(open) {
  const nonce = document.querySelector("script")?.nonce,
    create = document.createElement.bind(document);
  Object.assign(document, { createElement: (/** @type {string} */ tag) => Object.assign(create(tag), tag === "style" && { nonce }) });
  try {
    open();
  } finally {
    Reflect.deleteProperty(document, "createElement");
  }
}

/** @param {HTMLElement} place @param {string} url @param {(failure?: Failure) => void} onEnd @returns {Promise<() => void>} */
async function attach(place, url, onEnd) {
  const { Terminal } = await import("@xterm/xterm");
  // A serial line cannot tell the guest of a size, and this is the one that guests assume.
  const terminal = new Terminal({
    cols: 80,
    rows: 24,
    scrollback: 5000,
    fontSize: 15,
    fontFamily: getComputedStyle(place).fontFamily,
    screenReaderMode: true,
    theme: { background: "#14141a" },
    linkHandler: { activate() {} },
  });
  withNonce(() => terminal.open(place));
  terminal.focus();
  const stream = openStream(url, (bytes) => terminal.write(bytes), onEnd);
  terminal.onData((keys) => (keys === leaveKey ? onEnd() : stream.send(keys)));
  return () => (stream.close(), terminal.dispose());
}

/** @param {{row: Row}} props */
export function Serial({ row }) {
  const [attached, setAttached] = useState(false),
    [failure, setFailure] = useState(/** @type {Failure | undefined} */ (undefined));
  const place = useRef(/** @type {HTMLDivElement | null} */ (null));
  /** @param {Failure} [cause] */
  const end = (cause) => (setAttached(false), setFailure(cause));
  useEffect(() => {
    if (!attached || !place.current) return;
    const detach = attach(place.current, objectPath(row, "serial"), end).catch((thrown) => end(failureOf(thrown)));
    return () => void detach.then((run) => run?.());
  }, [attached]);

  if (!attached) {
    return h(
      Fragment,
      null,
      failed(failure),
      blank(
        "Instance",
        "Serial terminal",
        "The machine is kept awake while you are attached. To read its output without that, see Logs.",
        button(row.state === "Asleep" ? "Wake and attach" : "Attach", () => setAttached(true), { class: "primary" }),
      ),
    );
  }
  return h(
    "div",
    { class: "terminal-frame" },
    h("div", { ref: place, class: "terminal-place" }),
    h(
      "div",
      { class: "bar" },
      h("small", null, "Press Enter for a prompt, and ", h("kbd", null, "Ctrl-]"), " to leave."),
      button("Detach", () => end()),
    ),
  );
}
