// @ts-check
// Wake, sleep, suspend and resume.
/** @import {useAction} from "../hooks.js" */
/** @import {Hold, Row} from "../types.js" */
import { Fragment, h } from "preact";
import { useState } from "preact/hooks";
import { call, objectPath } from "../api.js";
import { length, toneOf } from "../format.js";
import { button, Dialog, field, onForm, submit } from "../widgets.js";

const asks = {
  wake: { title: "Keep awake", note: "It stays awake, used or not.", seconds: [3600, 4 * 3600, 8 * 3600, 86400, 3 * 86400] },
  suspend: { title: "Suspend", note: "It stops, and connections do not wake it.", seconds: [0, 3600, 8 * 3600, 86400, 7 * 86400] },
};

/** @param {{row: Row, holds: Hold[], user?: string, action: ReturnType<typeof useAction>}} props */
export function PowerButtons({ row, holds, user, action }) {
  const [asking, setAsking] = useState(/** @type {keyof typeof asks | undefined} */ (undefined)),
    close = () => setAsking(undefined);
  /** @param {string} verb */
  const act = (verb, seconds = 0, reason = "") => action.run(() => call("POST", objectPath(row, "power"), { verb, seconds, reason }));
  const down = toneOf(row.state) === "asleep" || row.state === "Stopped" || row.state === "Stopping";
  const releasable = holds.filter((hold) => hold.list !== "keepAwake");
  return h(
    Fragment,
    null,
    releasable.some((hold) => hold.actor === user) &&
      button("Resume", () => act("resume"), { icon: "play", title: "End your wake or suspend, so that it follows its spec again" }),
    releasable.some((hold) => hold.actor !== user) &&
      button("End all holds", () => act("resume-all"), { title: "End everyone's wakes and suspends" }),
    button("Suspend…", () => setAsking("suspend"), { icon: "pause" }),
    row.power?.sleepsAfter && button("Keep awake…", () => setAsking("wake")),
    // These two are one element, so the focus stays when one becomes the other.
    down
      ? button("Wake", () => act("wake"), { icon: "sun", class: "primary" })
      : button("Sleep", () => act("sleep"), {
          icon: "moon",
          class: "primary",
          disabled: !row.power?.sleepsAfter,
          title: row.power?.sleepsAfter ? "Close its connections, and sleep until the next" : "It has no spec.sleep",
        }),
    asking &&
      h(
        Dialog,
        { title: `${asks[asking].title}: ${row.name}`, onClose: close },
        h(
          "form",
          { onSubmit: onForm((text) => (act(asking, Number(text("seconds")), text("reason")), close())) },
          h("p", null, asks[asking].note),
          field(
            "For",
            h(
              "select",
              { name: "seconds" },
              asks[asking].seconds.map((seconds) => h("option", { value: seconds }, seconds ? length(seconds * 1000) : "Until I resume")),
            ),
          ),
          field("Reason", h("input", { name: "reason", maxLength: 256 }), "Others see it beside your name."),
          h("div", { class: "actions" }, button("Cancel", close), submit(asks[asking].title)),
        ),
      ),
  );
}
