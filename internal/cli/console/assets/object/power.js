// @ts-check
// Wake, sleep, suspend and resume.
/** @import {useAction} from "../hooks.js" */
/** @import {Hold, Row} from "../types.js" */
import { Fragment, h } from "preact";
import { useState } from "preact/hooks";
import { call, objectPath } from "../api.js";
import { length, toneOf } from "../format.js";
import { icon } from "../icons.js";
import { button, Dialog, failed, field, notice, onForm, submit } from "../widgets.js";

const asks = {
  wake: { title: "Keep awake", note: "It stays awake, used or not.", seconds: [3600, 4 * 3600, 8 * 3600, 86400, 3 * 86400] },
  suspend: { title: "Suspend", note: "It stops, and connections do not wake it.", seconds: [0, 3600, 8 * 3600, 86400, 7 * 86400] },
};

/** @param {Hold[]} holds */
const names = (holds) => holds.map((hold) => (hold.reason ? `${hold.actor} (${hold.reason})` : hold.actor)).join(", ");

/** @param {{row: Row, holds: Hold[], user?: string, action: ReturnType<typeof useAction>, onWarning: (text?: string) => void}} props */
export function PowerButtons({ row, holds, user, action, onWarning }) {
  const [asking, setAsking] = useState(/** @type {keyof typeof asks | undefined} */ (undefined));
  /** @param {keyof typeof asks} [verb] */
  const ask = (verb) => {
    action.clear();
    setAsking(verb);
  };
  /** @param {string} verb */
  const act = (verb, seconds = 0, reason = "") =>
    action.run(async () => {
      onWarning();
      /** @type {{warning?: string}} */
      const { warning } = await call("POST", objectPath(row, "power"), { verb, seconds, reason });
      onWarning(warning);
      setAsking(undefined);
    });
  /** @param {string} list */
  const byOthers = (list) => holds.filter((hold) => hold.list === list && hold.actor !== user);
  const suspenders = byOthers("suspended");
  const wakers = byOthers("woken");
  const isDown = toneOf(row.state) === "asleep" || row.state === "Stopped" || row.state === "Stopping";
  const sleeps = Boolean(row.power?.sleepsAfter);

  /** By the second click of a double click, Wake may have become Sleep. @param {MouseEvent} event */
  const wakeOrSleep = (event) => {
    if (event.detail > 1) return;
    if (isDown && suspenders.length > 0) ask("wake");
    else act(isDown ? "wake" : "sleep");
  };
  const cautions = {
    wake: suspenders.length > 0 && `It is suspended by ${names(suspenders)}. This runs it all the same, until the time is up.`,
    suspend: wakers.length > 0 && `It is kept awake by ${names(wakers)}, so it stops only once that has ended.`,
  };
  return h(
    Fragment,
    null,
    holds.some((hold) => hold.list !== "keepAwake" && hold.actor === user) &&
      button("Resume", () => act("resume"), { icon: "play", title: "End your wake or suspend, so that it follows its spec again" }),
    suspenders.length + wakers.length > 0 && button("End all holds", () => act("resume-all"), { title: "End everyone's wakes and suspends" }),
    button("Suspend…", () => ask("suspend"), { icon: "pause" }),
    (sleeps || isDown) && button("Keep awake…", () => ask("wake")),
    // Wake and Sleep are one element, so the focus stays when one becomes the other.
    h(
      "button",
      {
        type: "button",
        class: "primary",
        "aria-busy": action.busy,
        disabled: !isDown && !sleeps,
        title: isDown ? undefined : sleeps ? "Close its connections, and sleep until the next" : "It has no spec.sleep",
        onClick: wakeOrSleep,
      },
      icon(isDown ? "sun" : "moon"),
      isDown ? "Wake" : "Sleep",
    ),
    asking &&
      h(
        Dialog,
        { title: `${asks[asking].title}: ${row.name}`, onClose: () => setAsking(undefined) },
        h(
          "form",
          { onSubmit: onForm((text) => act(asking, Number(text("seconds")), text("reason"))) },
          cautions[asking] ? notice("warning", h("span", null, cautions[asking])) : h("p", null, asks[asking].note),
          field(
            "For",
            h(
              "select",
              { name: "seconds" },
              asks[asking].seconds.map((seconds) => h("option", { value: seconds }, seconds ? length(seconds * 1000) : "Until I resume")),
            ),
          ),
          field("Reason", h("input", { name: "reason", maxLength: 256 }), "Others see it beside your name."),
          failed(action.failure),
          h(
            "div",
            { class: "actions" },
            button("Cancel", () => ask()),
            submit(asks[asking].title, action.busy),
          ),
        ),
      ),
  );
}
